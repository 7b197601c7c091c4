apiVersion: apps/v1
kind: Deployment
metadata:
  name: opkiln-proxy
  labels: {app.kubernetes.io/name: opkiln-proxy}
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: opkiln-proxy}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  template:
    metadata:
      labels: {app.kubernetes.io/name: opkiln-proxy}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "8404"}
    spec:
      automountServiceAccountToken: false
      # The preStop sleep, then haproxy.cfg's hard-stop-after, and some to spare.
      terminationGracePeriodSeconds: 50
      securityContext:
        runAsNonRoot: true
        # The image names its user, and Kubernetes can only check a number.
        runAsUser: 99
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: opkiln-proxy}
      containers:
        - name: haproxy
          image: haproxy:3.2
          env:
            - name: NAMESPACE
              valueFrom:
                fieldRef: {fieldPath: metadata.namespace}
            # In full, because HAProxy's resolver knows no search domains. Change it if the
            # cluster's domain is not cluster.local.
            - {name: REPLICAS_NAME, value: opkiln-replicas.$(NAMESPACE).svc.cluster.local}
          ports:
            - {name: grpc, containerPort: 50051}
            - {name: http, containerPort: 8000}
            - {name: status, containerPort: 8404}
          resources:
            requests: {cpu: 500m, memory: 512Mi}
            limits: {cpu: "2", memory: 2Gi}
          readinessProbe:
            httpGet: {path: /ready, port: status}
            periodSeconds: 2
          livenessProbe:
            tcpSocket: {port: status}
          lifecycle:
            # Accepts connections until the nodes have stopped sending them.
            preStop:
              exec: {command: [sleep, "5"]}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            readOnlyRootFilesystem: true
          volumeMounts:
            - {name: config, mountPath: /usr/local/etc/haproxy}
      volumes:
        - name: config
          configMap: {name: opkiln-proxy}
---
# What clients connect to.
apiVersion: v1
kind: Service
metadata:
  name: opkiln
  labels: {app.kubernetes.io/name: opkiln-proxy}
spec:
  selector: {app.kubernetes.io/name: opkiln-proxy}
  ports:
    - {name: grpc, port: 50051, targetPort: grpc, appProtocol: kubernetes.io/h2c}
    - {name: http, port: 8000, targetPort: http, appProtocol: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: opkiln-proxy
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: opkiln-proxy}

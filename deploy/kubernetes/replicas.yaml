apiVersion: apps/v1
kind: Deployment
metadata:
  name: opkiln
  labels: {app.kubernetes.io/name: opkiln}
spec:
  # The autoscaler owns the number of replicas.
  selector:
    matchLabels: {app.kubernetes.io/name: opkiln}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  # Time for the proxies to find a new pod before an old one goes.
  minReadySeconds: 30
  template:
    metadata:
      labels: {app.kubernetes.io/name: opkiln}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9464"}
    spec:
      automountServiceAccountToken: false
      # The Service named opkiln would add OPKILN_* variables, which are the server's settings.
      enableServiceLinks: false
      # The preStop sleep, then --drain-timeout, and some to spare.
      terminationGracePeriodSeconds: 70
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: opkiln}
      containers:
        - name: opkiln
          image: opkiln
          env:
            - {name: OPKILN_DRAIN_TIMEOUT, value: 30s}
            - {name: OPKILN_GRAPH_DIR, value: /models}
            - {name: OPKILN_HTTP, value: "0.0.0.0:8000"}
            - {name: OPKILN_TOKEN_FILE, value: /run/secrets/opkiln/tokens}
          ports:
            - {name: grpc, containerPort: 50051}
            - {name: http, containerPort: 8000}
            - {name: metrics, containerPort: 9464}
          # A replica sizes its threads and its devices from the limits.
          resources:
            requests: {cpu: "2", memory: 4Gi}
            limits: {cpu: "2", memory: 4Gi}
          # Allows five minutes for the models and a warm-up list.
          startupProbe:
            grpc: {port: 50051}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 150
          readinessProbe:
            grpc: {port: 50051}
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            grpc: {port: 50051}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          lifecycle:
            # Serves on until cluster DNS, which caches for 30 s, has stopped naming this pod.
            preStop:
              exec: {command: [sleep, "32"]}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            readOnlyRootFilesystem: true
          volumeMounts:
            - {name: kernels, mountPath: /var/cache/opkiln}
            - {name: models, mountPath: /models, readOnly: true}
            # The whole folder, since Kubernetes never updates a file that is mounted alone.
            - {name: tokens, mountPath: /run/secrets/opkiln, readOnly: true}
      volumes:
        - {name: kernels, emptyDir: {}}
        - name: models
          persistentVolumeClaim: {claimName: opkiln-models, readOnly: true}
        - name: tokens
          secret: {secretName: opkiln-tokens}
---
# Headless: its name resolves to every ready pod, which is how the proxies find them.
apiVersion: v1
kind: Service
metadata:
  name: opkiln-replicas
  labels: {app.kubernetes.io/name: opkiln}
spec:
  clusterIP: None
  selector: {app.kubernetes.io/name: opkiln}
  ports:
    - {name: grpc, port: 50051, targetPort: grpc}
    - {name: http, port: 8000, targetPort: http}
    - {name: metrics, port: 9464, targetPort: metrics}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: opkiln
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: opkiln}

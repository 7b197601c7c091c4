# Only the proxies call the replicas, and the replicas call nobody.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: opkiln
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: opkiln}
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: opkiln-proxy}
      ports: [{port: 50051}, {port: 8000}, {port: 9464}]
    - from:
        - namespaceSelector:
            matchLabels: {opkiln/monitoring: "true"}
      ports: [{port: 9464}]
---
# Clients are the pods of this namespace, and of those that are labelled.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: opkiln-proxy
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: opkiln-proxy}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector: {}
        - namespaceSelector:
            matchLabels: {opkiln/client: "true"}
      ports: [{port: 50051}, {port: 8000}]
    - from:
        - namespaceSelector:
            matchLabels: {opkiln/monitoring: "true"}
      ports: [{port: 8404}]

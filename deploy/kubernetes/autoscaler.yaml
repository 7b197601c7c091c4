apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: opkiln
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: opkiln}
  minReplicas: 2
  # With the pods of a rolling update, this must fit the proxy's REPLICAS_MAX.
  maxReplicas: 16
  metrics:
    # Needs an adapter for the custom metrics API, such as prometheus-adapter. Without one, CPU
    # alone scales up, and never down.
    - type: Pods
      pods:
        metric: {name: opkiln_requests_in_flight}
        target: {type: AverageValue, averageValue: "8"}
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: 70}
  behavior:
    # A replica that goes takes its resident tensors with it, so shrink slowly.
    scaleDown:
      stabilizationWindowSeconds: 600
      policies:
        - {type: Pods, value: 1, periodSeconds: 120}

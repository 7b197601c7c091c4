# The folder of models that every replica watches. Its storage class must let many nodes mount it.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: opkiln-models
  labels: {app.kubernetes.io/name: opkiln}
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 20Gi}

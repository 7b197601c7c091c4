# The folder of models that every replica watches. Its storage class must let many nodes mount it.
# NFS is one such. Replicas mount the folder read-only, so fill it from a pod of your own.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: opkiln-models
  labels: {app.kubernetes.io/name: opkiln}
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 20Gi}

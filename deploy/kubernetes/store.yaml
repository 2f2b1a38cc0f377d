# The models. Every replica reads this volume and the trainer writes to it, so its storage class
# must allow many nodes, as NFS does.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: npga-models
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: { storage: 10Gi }

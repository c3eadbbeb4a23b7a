# The volume that all of Trainway's pods share. `kubectl get storageclass` lists the classes. Choose
# one that offers ReadWriteMany, such as NFS, CephFS, Amazon EFS, Azure Files or Filestore.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: trainway
spec:
  accessModes: [ReadWriteMany]
  storageClassName: nfs
  resources:
    requests:
      storage: 100Gi

# All that Trainway needs in a namespace. An administrator grants it to a user or a service account:
#
#   kubectl apply --namespace NAMESPACE --filename role.yaml
#   kubectl create rolebinding trainway --namespace NAMESPACE --role trainway --user NAME
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: trainway
rules:
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [create, get, delete]
  - apiGroups: [""]
    resources: [services]
    verbs: [create, delete]
  # To say why a pod waits or has ended.
  - apiGroups: [""]
    resources: [pods, events]
    verbs: [list]
  # To copy files to and from the claim, through a small pod.
  - apiGroups: [""]
    resources: [pods/exec]
    verbs: [create, get]
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [get]
  # Optional: with these two, a missing queue is refused, and a job that waits in Kueue says why.
  - apiGroups: [kueue.x-k8s.io]
    resources: [localqueues]
    verbs: [get]
  - apiGroups: [kueue.x-k8s.io]
    resources: [workloads]
    verbs: [list]

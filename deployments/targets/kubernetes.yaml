# A namespace on a Kubernetes cluster with GPUs. Copy this to ~/.trainway/targets/k8s.yaml, change
# what differs, and run `trainway doctor --target k8s`. Only `kind` and `claim` are required.
kind: kubernetes
context: my-cluster          # from `kubectl config get-contexts`; by default the current one
namespace: ml
claim: trainway              # a ReadWriteMany claim; see ../kubernetes/claim.yaml

# The size of the largest pod. One with fewer GPUs gets their share of the CPUs and memory.
# A spec's compute.nodes is the number of pods.
gpus_per_node: 4
cpus_per_node: 32
memory: 128G

# Without an image, pods start from PyTorch's, and a job builds a venv on the claim once.
# image: registry.example.com/team/train:2026-10
# python: /opt/venv/bin/python

# queue: team-queue          # Kueue's LocalQueue, so that all pods of a job start together
# secrets: [huggingface]     # their keys become environment variables, such as HF_TOKEN

# Merged into each pod's spec.
pod:
  tolerations:
    - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
  securityContext: {runAsUser: 1000, runAsGroup: 1000, fsGroup: 1000, fsGroupChangePolicy: OnRootMismatch}
  # nodeSelector: {nvidia.com/gpu.product: NVIDIA-A100-SXM4-80GB}
  # volumes:
  #   - {name: corpus, persistentVolumeClaim: {claimName: corpus, readOnly: true}}
  # containers:
  #   - name: trainway
  #     volumeMounts: [{name: corpus, mountPath: /corpus}]

# One rented box, or a few workstations. Each needs only sshd and Python.
kind: ssh
hosts:                              # each as `ssh` takes it
  - ws1
  - -p 2222 me@ws2.lab.example
storage: /nfs/me/trainway           # on the hosts; several must share it
max_gpus: 4                         # the most that one run takes on a host

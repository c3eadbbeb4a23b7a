# trainway train horovod-tensorflow.yaml --target PROFILE --set compute.nodes=2
recipe: script
script: {command: "python horovod_tensorflow.py {output}"}
environment: {conda: horovod.yml}
compute: {launcher: mpiexec}  # under Slurm, set `mpi: pmi2` in the profile
gate: {metric: accuracy, min: 0.9}

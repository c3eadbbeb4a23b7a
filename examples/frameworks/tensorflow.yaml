# trainway train tensorflow.yaml --target PROFILE --set compute.nodes=2
recipe: script
script: {command: "python tf_workers.py {output}", tf_config: true}
environment: {requirements: tensorflow.txt}
compute: {launcher: mpiexec}  # one rank for each task; under Slurm that is srun
gate: {metric: accuracy, min: 0.9}

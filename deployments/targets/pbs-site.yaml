# A PBS Professional or OpenPBS site, used from its login node. Ranks reach the nodes through mpiexec.
kind: pbs
storage: /eagle/my-project/trainway
queue: prod
small_queue: debug                  # for short checks, and jobs below prod's least size
account: my-project
cpus_per_node: 32                   # a job with one GPU asks for a quarter of these
gpus_per_node: 4                    # asks for ngpus, which the site must have defined
directives:
  - -l filesystems=home:eagle       # some sites refuse a job without it
modules: [mpich]
python: /soft/frameworks/bin/python # an environment that the site provides
setup: |                            # PBS passes on no variables, so secrets are read here
  ulimit -c 0

# Two scripts that know nothing of Trainway: trainway train examples/plain_script/spec.yaml
name: plain-digits
recipe: script
script:
  command: python train.py --lr {lr} --epochs {epochs} --out {output}
  params: {lr: 0.02, epochs: 100}
  evaluate: python evaluate.py --model {model} --out {output}
compute: {processes_per_node: 2, device: cpu}
gate: {metric: accuracy, min: 0.95}

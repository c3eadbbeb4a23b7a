# A script that uses Trainway's runtime, through the pipeline:
#   trainway train examples/mnist.yaml --set data.source=FOLDER_WITH_MNIST
name: mnist-script
recipe: script
script:
  command: python mnist_fsdp.py --data {data} --out {output} --steps {steps}
  params: {steps: 400}
compute: {processes_per_node: 2}
gate: {metric: accuracy, min: 0.95}

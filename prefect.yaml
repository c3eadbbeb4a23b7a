# `trainway up` applies these deployments. Their runs use the installed package, so nothing is pulled.
name: trainway
pull: []

definitions:
  train: &train
    entrypoint: flows.train.train
    work_pool: {name: trainway}

deployments:
  - <<: *train
    name: train
    description: Train from any spec, given as a file or a preset's name.
  - <<: *train
    name: train-digits
    description: The demo, on scikit-learn's digits.
    parameters: {spec: digits}
  - <<: *train
    name: train-mnist
    description: A small CNN on MNIST.
    parameters: {spec: mnist}
  - <<: *train
    name: train-imagenette
    description: ResNet-RS50 on Imagenette.
    parameters: {spec: imagenette}
  - name: predict
    description: Predict with a registered model, over any number of inputs.
    entrypoint: flows.predict.predict
    work_pool: {name: trainway}
  - name: evaluate
    description: Score a registered model on a dataset.
    entrypoint: flows.evaluate.evaluate
    work_pool: {name: trainway}
  - name: sweep
    description: Search a spec's sweep.space, and register the best trial.
    entrypoint: flows.sweep.sweep
    work_pool: {name: trainway}
  - name: scale
    description: Find how many ranks or nodes are worth asking for.
    entrypoint: flows.scale.scale
    work_pool: {name: trainway}
  - name: reproduce
    description: Repeat a run from its stored spec, data, code and environment.
    entrypoint: flows.reproduce.reproduce
    work_pool: {name: trainway}
  - name: retrain
    description: Train again if the data, spec, code or environment has changed.
    entrypoint: flows.retrain.retrain
    work_pool: {name: trainway}
  - name: retrain-nightly
    description: An example of a schedule, which is off until it is turned on.
    entrypoint: flows.retrain.retrain
    work_pool: {name: trainway}
    parameters: {spec: digits}
    concurrency_limit: {limit: 1, collision_strategy: CANCEL_NEW}
    schedules:
      - {cron: "0 3 * * *", timezone: UTC, active: false}

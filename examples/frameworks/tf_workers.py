"""TensorFlow's MultiWorkerMirroredStrategy, which finds its workers in TF_CONFIG.

Keras 3's `fit` fails under it, so this has a loop of its own. On a Slurm cluster with GPUs, the
strategy can take `tf.distribute.cluster_resolver.SlurmClusterResolver()` instead.
"""

import points
import tensorflow as tf

strategy = tf.distribute.MultiWorkerMirroredStrategy()
rank, ranks = strategy.cluster_resolver.task_id, strategy.num_replicas_in_sync
with strategy.scope():
    layers = tf.keras.layers.Dense(32, activation="relu"), tf.keras.layers.Dense(2)
    model = tf.keras.Sequential([tf.keras.Input((2,)), *layers])
    optimizer = tf.keras.optimizers.Adam(0.02)


def step(inputs: tf.Tensor, labels: tf.Tensor) -> None:
    with tf.GradientTape() as tape:
        losses = tf.nn.sparse_softmax_cross_entropy_with_logits(labels, model(inputs))
        loss = tf.nn.compute_average_loss(losses)
    optimizer.apply(tape.gradient(loss, model.trainable_variables), model.trainable_variables)


together = tf.function(lambda *batch: strategy.run(step, batch))
for number in range(300):
    together(*points.draw(32, seed=1 + number * ranks + rank))

inputs, labels = points.draw(1000, seed=0)
accuracy = (model(inputs).numpy().argmax(1) == labels).mean()
if rank == 0:
    model.save_weights(points.output() / "model.weights.h5")
    points.report(accuracy, ranks)

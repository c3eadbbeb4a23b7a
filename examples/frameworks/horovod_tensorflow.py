"""Horovod with TensorFlow."""

import horovod.tensorflow as hvd
import points
import tensorflow as tf

hvd.init()
layers = tf.keras.layers.Dense(32, activation="relu"), tf.keras.layers.Dense(2)
model = tf.keras.Sequential([tf.keras.Input((2,)), *layers])
optimizer = tf.keras.optimizers.Adam(0.02)
hvd.broadcast_variables(model.variables, root_rank=0)
for number in range(300):
    inputs, labels = points.draw(32, seed=1 + number * hvd.size() + hvd.rank())
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels, model(inputs)))
    gradients = hvd.DistributedGradientTape(tape).gradient(loss, model.trainable_variables)
    optimizer.apply_gradients(zip(gradients, model.trainable_variables))  # noqa: B905 (Python 3.9)

if hvd.rank() == 0:
    inputs, labels = points.draw(1000, seed=0)
    model.save_weights(str(points.output() / "model.weights.h5"))
    points.report((model(inputs).numpy().argmax(1) == labels).mean(), hvd.size())

"""Run as a script: one worker of several, or with no TF_CONFIG the one-device run."""

import os
import sys

import keras
import numpy as np
import tensorflow as tf

several = "TF_CONFIG" in os.environ
strategy = tf.distribute.MultiWorkerMirroredStrategy() if several else tf.distribute.get_strategy()

from helpers import shifted_groups  # noqa: E402
from networks import build  # noqa: E402

import kmmd  # noqa: E402

folder, dies_at = sys.argv[1], int(sys.argv[2])


def batches(epoch):
    if epoch == dies_at:
        os._exit(9)
    x, groups = shifted_groups(41, seed=epoch)
    return tf.data.Dataset.from_tensor_slices(((x, groups), groups % 2)).batch(16)


with strategy.scope():
    model = build("attach", keras.optimizers.SGD(0.1, 0.9), activity=keras.regularizers.L2(0.1))
history = kmmd.workers.fit(model, batches, epochs=4, checkpoint=folder, verbose=False)
print(
    len(history),
    history[-1]["mmd"],
    *np.concatenate([w.numpy().ravel() for w in model.trainable_weights]),
)

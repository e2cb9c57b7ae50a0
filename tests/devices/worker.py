"""As a script, one worker of those that TF_CONFIG names."""

import os
import sys

import keras
import numpy as np
import tensorflow as tf
from helpers import shifted_groups
from networks import build

import kmmd


def train(strategy, folder, dies_at):
    """The number of epochs that ran, the last MMD, and the weights."""

    def batches(epoch):
        if epoch == dies_at:
            os._exit(9)
        x, groups = shifted_groups(41, seed=epoch)
        return tf.data.Dataset.from_tensor_slices(((x, groups), groups % 2)).batch(16)

    with strategy.scope():
        model = build("attach", keras.optimizers.SGD(0.1, 0.9), activity=keras.regularizers.L2(0.1))
    history = kmmd.workers.fit(model, batches, epochs=4, checkpoint=folder, verbose=False)
    weights = np.concatenate([w.numpy().ravel() for w in model.trainable_weights])
    return len(history), history[-1]["mmd"], *weights


if __name__ == "__main__":
    print(*train(tf.distribute.MultiWorkerMirroredStrategy(), sys.argv[1], int(sys.argv[2])))

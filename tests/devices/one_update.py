"""Run as a script, since devices must be set up first: updates on two devices against one."""

import os
import warnings

import numpy as np

ON_JAX = os.environ.get("KERAS_BACKEND") == "jax"
if ON_JAX:
    flags = os.environ.get("XLA_FLAGS", "")
    os.environ["XLA_FLAGS"] = f"{flags} --xla_force_host_platform_device_count=2"
else:
    import tensorflow as tf

    cpu = tf.config.list_physical_devices("CPU")[0]
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)

import keras  # noqa: E402
from networks import build, dense  # noqa: E402

import kmmd  # noqa: E402
from kmmd.engine import estimate  # noqa: E402

shared, compiled = [], estimate.compiled
estimate.compiled = lambda plan, outputs: shared.append(outputs.devices) or compiled(plan, outputs)


def generator(cls):
    x = keras.Input((6,))
    model = cls(x, dense(6, None, "out", activity_regularizer=keras.regularizers.L2(0.1))(x))
    model.compile(
        keras.optimizers.SGD(0.5), kmmd.MMDLoss(), metrics=[kmmd.metrics.MMD(capacity=300)]
    )
    return model


def classifier(way):
    return build(way, keras.optimizers.SGD(0.5), activity=keras.regularizers.L2(0.1), weight=2)


def every_term():
    """Terms that are dealt out, and those that are not: the linear one, sparsity, pairs i = j."""
    keras.utils.set_random_seed(0)
    base = keras.Sequential([keras.Input((6,)), dense(4, "relu", "hidden"), dense(1, None, "out")])
    kernel = kmmd.kernels.Gaussian() + 0.1 * kmmd.kernels.Linear()
    model = kmmd.attach(base, "hidden", kmmd.MMDRegularization(2, kernel, sparsity=0.1))
    model.compile(keras.optimizers.SGD(0.5), "mse")
    return model


def update(make, rows, size, scope):
    """Each shard holds one group. The last of several batches has one row, so a shard has none."""
    groups = (np.arange(rows) >= size // 2).astype("int32")
    x = (np.random.default_rng(0).normal(size=(rows, 6)) + 3 * groups[:, None]).astype("float32")
    with scope, warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model = make()
        data = ([x, groups], np.arange(rows) % 2) if len(model.inputs) == 2 else (x, x[::-1] + 1)
        logs = model.fit(*data, batch_size=size, shuffle=False, verbose=0).history
    told = " ".join(str(w.message) for w in caught if w.category is kmmd.MMDWarning)
    return np.concatenate([w.numpy().ravel() for w in model.trainable_weights]), logs, told


def compare(make, rows, size):
    several = keras.distribution.DataParallel() if ON_JAX else STRATEGY
    expected, expected_logs, _ = update(make, rows, size, keras.name_scope("one"))
    found, logs, told = update(make, rows, size, several.scope())
    np.testing.assert_allclose(found, expected, atol=1e-5)
    for value, other in zip(logs.values(), expected_logs.values(), strict=True):
        np.testing.assert_allclose(value, other, atol=1e-5)
    assert not told, told


if ON_JAX:
    assert len(keras.distribution.list_devices()) == 2
    compare(lambda: classifier("layer"), 16, 16)
    compare(every_term, 600, 600)
    compare(lambda: generator(keras.Model), 300, 300)
else:
    STRATEGY = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
    compare(lambda: classifier("layer"), 16, 16)
    compare(every_term, 600, 600)
    compare(lambda: classifier("add_loss"), 18, 17)
    compare(lambda: generator(kmmd.Model), 17, 17)
    assert "Use kmmd.Model" in update(lambda: classifier("layer"), 23, 16, STRATEGY.scope())[2]
    assert "Use kmmd.Model" in update(lambda: generator(keras.Model), 16, 16, STRATEGY.scope())[2]
assert set(shared) == {1, 2}
print("equal")

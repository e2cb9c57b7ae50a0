"""What each backend promises, and the private names that it leans on."""

import gc
import logging
import weakref

import keras
import numpy as np
import pytest
import reference
import tensorflow as tf
from helpers import BACKEND, jax_only, python, shifted_groups, tensorflow_only, value_and_gradient

import kmmd
from kmmd.backend import backend, keras_private
from kmmd.kernels import Gaussian

X, GROUPS = shifted_groups()


def penalty(t):
    return kmmd.mmd(t[:30], t[30:])


def derivative(function):
    """A function for the sum of the squared gradient, on either backend."""
    if BACKEND == "jax":
        import jax

        return lambda t: (jax.grad(function)(t) ** 2).sum()

    def squared_gradient(t):
        with tf.GradientTape() as tape:
            tape.watch(t)
            value = function(t)
        return tf.reduce_sum(tape.gradient(value, t) ** 2)

    return squared_gradient


def compiled(function):
    if BACKEND == "jax":
        import jax

        return jax.jit(function)
    return tf.function(function, jit_compile=True)


@pytest.mark.parametrize("wrap", [lambda f: f, compiled], ids=["eager", "compiled"])
def test_a_second_derivative_is_refused(wrap):
    with pytest.raises(NotImplementedError, match="no second derivative"):
        wrap(derivative(derivative(penalty)))(keras.ops.convert_to_tensor(X))


@tensorflow_only
def test_a_second_derivative_across_a_function_is_refused_and_a_first_is_not():
    x, inner = tf.constant(X), tf.function(lambda t: (penalty(t), derivative(penalty)(t)))
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(x)
        value, squared_gradient = inner(x)
    np.testing.assert_allclose(
        tape.gradient(value, x), value_and_gradient(penalty, X)[1], atol=1e-7
    )
    with pytest.raises(tf.errors.InvalidArgumentError, match="no second derivative"):
        tape.gradient(squared_gradient, x)
    with pytest.raises(Exception, match="no second derivative"):
        derivative(derivative(tf.function(penalty)))(x)


def test_a_dense_matrix_has_a_second_derivative():
    signs, kernel = np.repeat([0.1, -0.1], 5), Gaussian(3.0)
    weights = np.outer(signs, signs).astype("float32")
    _, found = value_and_gradient(derivative(lambda t: keras.ops.sum(weights * kernel(t))), X[:10])
    (slope,) = reference.slopes(
        lambda t: np.sum(reference.gaussian_gradient(t, signs, 3.0) ** 2), X[:10], [X[10:20]]
    )
    assert np.sum(found * X[10:20]) == pytest.approx(slope, rel=1e-3)


@tensorflow_only
def test_autograph_is_silent_and_rows_may_be_known_only_at_run_time(caplog):
    @tf.function(jit_compile=True)
    def step(h, groups, kept):
        with tf.GradientTape() as tape:
            tape.watch(h)
            rows, ids = tf.boolean_mask(h, kept), tf.boolean_mask(groups, kept)
            value = kmmd.group_mmd(rows, ids) + kmmd.MMDLoss("gaussian")(rows, h + 1)
        return value, tape.gradient(value, h)

    def expected(h):
        between = reference.mmd(h[kept], h + 1, Gaussian(), from_x=True)
        return reference.group_mmd(h[kept], GROUPS[kept], Gaussian()) + between

    kept = X[:, 0] > -0.5
    with caplog.at_level(logging.WARNING, "tensorflow"):
        value, gradient = step(X, GROUPS, kept)
    assert "AutoGraph" not in caplog.text
    assert float(value) == pytest.approx(expected(X.astype(float)), rel=1e-4)
    assert np.sum(gradient * X[::-1]) == pytest.approx(
        reference.slopes(expected, X, [X[::-1]])[0], 1e-2
    )


@tensorflow_only
@pytest.mark.parametrize("hold", [tf.Variable, keras.Variable], ids=["tf", "keras"])
def test_variables_are_read_as_the_step_runs(hold):
    h, groups, weight = hold(X), hold(GROUPS, dtype="int32"), hold(np.ones(60, "float32"))
    layer = kmmd.MMDRegularization(kernel="gaussian")

    @tf.function
    def step():
        layer(h, groups, sample_weight=weight)
        return layer.losses[0], kmmd.group_mmd(h, groups, sample_weight=weight)

    for ids, weights in ((GROUPS, np.ones(60)), (GROUPS[::-1], np.linspace(0, 1, 60))):
        groups.assign(ids)
        weight.assign(weights)
        expected = reference.group_mmd(X, ids, Gaussian(), sample_weight=weights)
        assert list(map(float, step())) == pytest.approx([expected] * 2, rel=1e-4)


@tensorflow_only
def test_private_names_of_tensorflow():
    from tensorflow.python.autograph.impl import conversion

    from kmmd.backend import tensorflow as adapter

    assert conversion.is_allowlisted(kmmd.mmd) and not conversion.is_allowlisted(penalty)
    seen = []

    def products(a):
        seen.append(adapter._under_xla())
        return backend.matmul(backend.with_all_rows(a), backend.transpose(a))

    np.testing.assert_allclose(backend.compile(products)(tf.constant(X)), X @ X.T, atol=1e-5)
    assert seen == [True] and not adapter._under_xla()
    x = tf.constant(1.0)
    with tf.GradientTape() as tape:
        tape.watch(x)
        assert adapter.record.should_record_backprop([x])
        with adapter.record.stop_recording():
            assert not adapter.record.should_record_backprop([x])


@jax_only
def test_private_names_of_jax():
    import jax

    from kmmd.backend.jax import _from_this_step

    made = []

    def step(x):
        jax.grad(lambda t: made.append(3 * t) or t)(x)
        return _from_this_step(made[0])

    assert jax.jit(step)(2.0) == 6 and _from_this_step(made[0]) is None


def test_another_backend_is_named():
    done = python("-c", "import kmmd", check=False, KERAS_BACKEND="torch")
    assert "KERAS_BACKEND names 'torch'. Set" in done.stderr.splitlines()[-1]


@tensorflow_only
@pytest.mark.parametrize(
    ("device", "cuda", "has_xla"),
    [("GPU", True, True), ("GPU", False, False), ("XPU", True, False)],
)
def test_xla_is_kept_off_a_device_that_has_none(device, cuda, has_xla, monkeypatch):
    devices = [tf.config.PhysicalDevice(f"/physical_device:{d}:0", d) for d in ("CPU", device)]
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda: devices)
    monkeypatch.setattr(tf.test, "is_built_with_gpu_support", lambda: cuda)
    assert backend.has_xla() == backend.on_accelerator() == has_xla
    model = kmmd.models.Autoencoder((2, 3), 2)
    model.compile()
    assert model.jit_compile == has_xla

    step = tf.function(lambda x: backend.compile(tf.square)(model.corrupt(x)))
    operations = step.get_concrete_function(X).graph.get_operations()
    placed = [op.device for op in operations if "PartitionedCall" in op.type]
    assert ["CPU" in name for name in placed] == [not has_xla] * 2


def left_after_a_fit(jit_compile, penalised):
    """Whether the model, a weight and each graph are still alive."""
    graphs = []

    class Spy(keras.layers.Identity):
        def call(self, x):
            if BACKEND == "tensorflow":
                graphs.append(weakref.ref(x.graph))
            return x

    base = keras.Sequential([keras.Input((6,)), keras.layers.Dense(3, name="h"), Spy()])
    model = kmmd.attach(base, "h") if penalised else base
    model.compile("sgd", "mse", jit_compile=jit_compile)
    model.fit([X, GROUPS] if penalised else X, X[:, :3], batch_size=60, verbose=0)
    references = [weakref.ref(model), weakref.ref(base.weights[0]), *graphs]
    del base, model
    for _ in range(4):  # each collection frees one level of nested functions
        gc.collect()
    return [reference() is not None for reference in references]


@pytest.mark.parametrize("jit_compile", [False, True])
def test_a_fit_gives_its_model_and_its_graphs_back(jit_compile):
    """On TensorFlow 2.20, Keras keeps a graph with no penalty too. On 2.22 it keeps none."""
    plain, penalised = (left_after_a_fit(jit_compile, each) for each in (False, True))
    assert not any(penalised[:2]) and sum(penalised) <= sum(plain)


@tensorflow_only
def test_a_gradient_lasts_as_long_as_its_function():
    x, inner = (
        tf.constant(X),
        tf.function(lambda t: tf.cond(t[0, 0] < 99, *[lambda: penalty(t)] * 2)),
    )
    inner(x)
    gc.collect()
    expected = value_and_gradient(penalty, X)[1]
    np.testing.assert_allclose(value_and_gradient(inner, X)[1], expected, atol=1e-7)


def test_private_names_of_keras():
    running = []

    class Spy(keras.layers.Dense):
        def call(self, x):
            running.append((keras_private.outermost_running_layer(), keras_private.mask_of(x)))
            self.add_loss(keras.ops.sum(x))
            return x

    embedding, spy = keras.layers.Embedding(3, 2, mask_zero=True), Spy(2)
    model = keras.Sequential([keras.Input((2,)), embedding, spy])
    node = keras_private.producer(model.outputs[0])
    assert node.operation is spy and node in keras_private.consumers(embedding)
    assert isinstance(keras_private.graph_of(model), keras_private.Functional)
    assert {model, embedding, spy} <= set(keras_private.all_layers(model))
    assert keras_private.graph_of(spy) is None and keras_private.holds_value(spy.kernel)

    model(np.array([[1, 0]]))
    assert running[-1][0] is model and np.asarray(running[-1][1]).tolist() == [[True, False]]
    with keras_private.keeping_added_losses(model):
        spy.add_loss(keras.ops.ones(()))
    assert len(model.losses) == 1
    keras_private.freeze_alone([model])
    assert not model.trainable and spy.trainable


@tensorflow_only  # only tf.distribute has shards, and on JAX Keras 3.15 has no such hook
def test_fit_builds_through_the_hook_that_takes_the_first_shard(monkeypatch):
    def hook(self, iterator=None, data_batch=None):
        raise InterruptedError(len(next(next(iter(iterator))[-1])[0]))

    monkeypatch.setattr(keras.Model, "_maybe_symbolic_build", hook)
    model = keras.Sequential([keras.layers.Dense(1)])
    model.compile(loss="mse")
    with pytest.raises(InterruptedError, match=r"^7$"):
        model.fit(X, GROUPS, batch_size=7, verbose=0)


@tensorflow_only
def test_a_graph_is_differentiated_without_a_tape():
    gradient = tf.function(lambda t: tf.gradients(3 * penalty(t), t)[0])(X)
    np.testing.assert_allclose(gradient, 3 * value_and_gradient(penalty, X)[1], atol=1e-6)

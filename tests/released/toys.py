"""Toy models and runs, written against the first release. The fixtures were made from them."""

import inspect
import pkgutil

import fakes
import keras
import numpy as np
import tensorflow as tf

import kmmd
from kmmd import kernels

_RANDOM = np.random.default_rng(0)
GROUPS = np.arange(24, dtype="int32") % 3
X = (_RANDOM.normal(size=(24, 4)) + GROUPS[:, None]).astype("float32")
Y = (X[:, 0] > 1).astype("int32")
IMAGES = _RANDOM.integers(0, 256, (24, 3, 3)).astype("float32")


def _network():
    x = keras.Input((4,), name="x")
    hidden = keras.layers.Dense(3, "tanh", name="hidden")(x)
    return keras.Model(x, keras.layers.Dense(2, "softmax", name="head")(hidden))


def _compiled(model):
    model.compile(keras.optimizers.SGD(0.1, 0.9), "sparse_categorical_crossentropy")
    return model


def every_kernel():
    kernel = kernels.Gaussian() + 0.5 * kernels.Linear() + kernels.Laplacian([2.0, 3.0])
    kernel += kernels.InverseMultiquadric("median") + kernels.RationalQuadratic(alpha=2.0)
    kernel += kernels.Matern(nu=2.5) + kernels.Energy()
    penalty = kmmd.MMDRegularization(2.0, kernel, "unbiased", standardize=True, name="mmd")
    return _compiled(kmmd.attach(_network(), "hidden", penalty))


def added_losses():
    network, groups = _network(), keras.Input((), dtype="int32", name="groups")
    hidden = network.get_layer("hidden").output
    model = kmmd.Model([network.input, groups], network.output)
    estimator = kmmd.estimators.Block(24, seed=3)
    model.add_loss(kmmd.MMDRegularization(3.0, estimator=estimator, name="mmd")(hidden, groups))
    model.add_loss(keras.ops.mean(hidden * hidden))
    return _compiled(model)


def loss_and_metrics():
    x = keras.Input((4,), name="x")
    made = keras.layers.Dense(4, name="made")(x)
    model = keras.Model(x, [made, keras.layers.Identity(name="same")(made)])
    metrics = [
        kmmd.metrics.MMD(capacity=24, name="m"),
        kmmd.metrics.GroupMMD(capacity=24, name="g"),
    ]
    losses = [kmmd.MMDLoss(kernels.Gaussian(2.0), sqrt=True), None]
    model.compile(keras.optimizers.Adam(0.1), losses, metrics=[[metric] for metric in metrics])
    return model


def preprocessing():
    images = keras.Input((3, 3), name="images")
    flat = keras.layers.Flatten()(kmmd.models.LocalContrast(0.5, 1.5)(images))
    counts = kmmd.models.TfIdf(sublinear=True)(keras.layers.Rescaling(3.0, 3.0)(flat))
    network = kmmd.models.classifier(9, (3, 3), 2, dropout=(0.1, 0, 0))
    return keras.Model(images, network(counts))


def autoencoder():
    model = kmmd.models.Autoencoder((3, 3), 2, penalty=kmmd.MMDRegularization(5.0, name="mmd"))
    model.compile()
    return model


def generator():
    coder = kmmd.models.Autoencoder((3, 3), 2, hidden=(3,), code="sphere")
    model = kmmd.models.Generator(width=4, hidden=(3,), samples=8, autoencoder=coder)
    model.compile()
    return model


MODELS = {
    make.__name__: make
    for make in (
        every_kernel,
        added_losses,
        loss_and_metrics,
        preprocessing,
        autoencoder,
        generator,
    )
}
IMAGE_MODELS = ("autoencoder", "generator")


def train(name, model):
    data = {
        "loss_and_metrics": (X, [X[::-1] + 1, GROUPS]),
        **dict.fromkeys(IMAGE_MODELS, (IMAGES,)),
    }
    given = data.get(name, ([X, GROUPS], Y))
    return model.fit(*given, batch_size=24, epochs=2, shuffle=False, verbose=0).history


def observe(name, model):
    """A model's variables and predictions, then its logs as it trains on."""
    x = {"preprocessing": IMAGES, "autoencoder": IMAGES}.get(name, X)
    x = [x, GROUPS] if name in ("every_kernel", "added_losses") else x
    seen = {"variables": [[v.name, list(v.shape)] for v in model.variables]}
    seen["predictions"] = np.ravel(model.predict(x, verbose=0)).tolist()
    if model.compiled:
        seen["logs"] = train(name, model)
    return seen


def run_command(output, command, digits, *more):
    method = "--methods" if command == "train" else "--method"
    arguments = [command, "autoencoder", "--data", digits, method, "mmd", *more]
    return fakes.command(output, *arguments, steps=50, units=4, weight=10, learning_rate=0.001)


def search(output, trials):
    def build(penalty):
        return _compiled(kmmd.attach(_network(), "hidden", penalty))

    data = (X, Y, GROUPS)
    return kmmd.tuning.search(build, data, data, output=output, trials=trials, epochs=1)


def fit_on_workers(folder, epochs):
    keras.utils.set_random_seed(0)
    model = _compiled(kmmd.attach(_network(), "hidden", kmmd.MMDRegularization(kernel="gaussian")))
    batches = tf.data.Dataset.from_tensors(((X, GROUPS), Y))
    history = kmmd.workers.fit(model, batches, epochs=epochs, checkpoint=folder, verbose=False)
    return history, np.concatenate([w.numpy().ravel() for w in model.trainable_weights])


DOCUMENTED = """
    mmd group_mmd two_sample_test audit attach strip feature_model export balanced_batches
    MMDRegularization MMDRegularization.call MMDRegularization.problems MMDLoss MMDLoss.__call__
    Model Model.add_loss GlobalBatch.compute_loss callbacks.WarmUp
    workers.fit estimators.Block estimators.Fourier metrics.MMD metrics.MMD.update_state
    metrics.GroupMMD metrics.GroupMMD.update_state tuning.search tuning.Best tuning.Best.penalty
    kernels.Radial kernels.Radial.profile kernels.Gaussian kernels.Laplacian kernels.Linear
    kernels.InverseMultiquadric kernels.RationalQuadratic kernels.Matern kernels.Energy kernels.Sum
    kernels.get kernels.serialize models.Autoencoder models.Autoencoder.compile models.Generator
    models.Generator.compile models.Generator.generate models.LocalContrast models.TfIdf
    models.classifier
""".split()  # noqa: SIM905
COMMANDS = [["audit"]] + [
    [command, name]
    for command in ("train", "tune")
    for name in ("yale", "amazon", "autoencoder", "generator")
]


def signature(name):
    """Each parameter's name, kind and default."""
    found = pkgutil.resolve_name(f"kmmd:{name}")
    found = found.__init__ if inspect.isclass(found) and name != "tuning.Best" else found
    parameters = inspect.signature(found).parameters.values()
    return [
        [p.name, p.kind.name, None if p.default is p.empty else repr(p.default)] for p in parameters
    ]


def flags(parser, command):
    """Each flag of a command, with its default."""
    for word in command:
        parser = parser._subparsers._group_actions[0].choices[word]
    return {flag: str(a.default) for a in parser._actions for flag in a.option_strings}

"""One small classifier, with its penalty put in by each of the three ways."""

import keras

import kmmd

WAYS = ("layer", "add_loss", "attach")


def dense(units, activation, name, **options):
    start = keras.initializers.GlorotUniform(units)
    return keras.layers.Dense(units, activation, kernel_initializer=start, name=name, **options)


def build(way, optimizer="sgd", jit_compile="auto", activity=None, **options):
    penalty = kmmd.MMDRegularization(name="mmd", **{"kernel": "gaussian", **options})
    x, groups = keras.Input((6,)), keras.Input((), dtype="int32")
    h = dense(8, "tanh", "hidden", activity_regularizer=activity, kernel_regularizer=activity)(x)
    head = dense(2, "softmax", "head")
    if way == "layer":
        model = keras.Model([x, groups], head(penalty(h, groups)))
    elif way == "add_loss":
        model = kmmd.Model([x, groups], head(h))
        model.add_loss(penalty(h, groups))
    else:
        model = kmmd.attach(keras.Model(x, head(h)), "hidden", penalty)
    model.compile(optimizer, "sparse_categorical_crossentropy", jit_compile=jit_compile)
    return model

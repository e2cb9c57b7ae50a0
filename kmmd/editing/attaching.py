"""Putting a penalty on a model that exists."""

import itertools
from collections.abc import Sequence
from typing import Any, Literal

import keras
from keras import tree

from kmmd.backend.keras_private import all_layers, producer
from kmmd.editing import connectors, graphs, tasks
from kmmd.editing.connectors import PredictedClasses
from kmmd.editing.graphs import Graph, LayerPath
from kmmd.editing.model import Model
from kmmd.engine.inputs import per_row
from kmmd.layers import HSICRegularization, MMDRegularization, Penalty

#: What a subclass may have changed about training, which a new model would lose.
_TRAINING_METHODS = ("train_step", "test_step", "compute_loss", "compute_metrics")


def attach(
    base: keras.Model,
    layer: str | Sequence[str],
    penalty: Penalty | None = None,
    *,
    groups: keras.KerasTensor | None = None,
    labels: keras.KerasTensor | Literal["predicted"] | None = None,
    within_class: bool | Sequence[int] = False,
    joint: bool = False,
    confidence: float = 0.0,
    from_logits: bool = False,
) -> Model:
    """A model of `[x, groups]` that shares the weights of `base` and penalises its layers.

    >>> base = keras.Sequential([keras.Input((3,)), keras.layers.Dense(4, name="hidden")])
    >>> [tensor.name for tensor in kmmd.attach(base, "hidden").inputs][1:]
    ['groups']

    Args:
        base: A functional or Sequential model, which is left as it is. Inputs in a list get the
            groups at its end, and inputs in a dict get the key `"groups"`. A KerasHub task keeps
            its preprocessor: the new model's `fit` takes `[raw images or texts, groups]`.
        layer: The layer's name, or `outer/name` if nested models share it. With a list of names
            the penalty is added for each, its log shows their mean, and its sparsity is 0 unless
            you gave one.
        penalty: By default `MMDRegularization()`, with `undo_tanh` for layers whose activation
            is `tanh`. With an `HSICRegularization`, the new input is called `"nuisance"`, and
            takes one float for each row.
        groups: A `keras.Input` for the groups or the nuisance, if they have another shape or dtype
            or if `base` has them.
        labels: A `keras.Input` for class labels, which makes the penalty class-conditional; or
            `"predicted"`, for the probabilities that are the model's first output.
        within_class: The ids of the only classes within which the groups are compared, or True
            for all. It is set on the penalty. Without `labels`, it adds an input for class ids.
        joint: Put one penalty on the layers together, under the product of their kernels.
        confidence: With predicted labels, leave out the rows whose likeliest class is less likely.
        from_logits: With predicted labels, whether that output is logits.

    Returns:
        A new model, not yet compiled, with the inputs of `base`, the groups and any labels.

    Raises:
        ValueError: If `base` is subclassed or has a training step of its own, if a name is not
            that of one layer that is called once and has a fixed size, or if the options do not go
            together.
    """
    is_default, penalty = penalty is None, MMDRegularization() if penalty is None else penalty
    predicted = isinstance(labels, str) and labels == "predicted"
    _check(base, penalty, None if predicted else labels)
    if not predicted and (confidence or from_logits):
        raise ValueError('`confidence` and `from_logits` go with labels="predicted".')
    within = per_row.class_ids("within_class", within_class) or penalty.within_class
    if within and labels is None:
        labels = _new_input(base, "labels")
    if labels is not None and isinstance(penalty, HSICRegularization):
        raise ValueError("`labels` go with an MMDRegularization. HSICRegularization takes none.")
    paths = [graphs.find(base, name) for name in tree.flatten(layer)]
    if not paths or len(set(paths)) < len(paths):
        raise ValueError(f"`layer` must name one or more layers, each once. Received: {layer!r}")
    for path in paths:
        _require_fixed_size(base, path)
    penalty.within_class = within
    if len(paths) > 1 and penalty.has_default_sparsity:
        penalty.sparsity = 0.0  # on layer after layer, it would switch off a new network
    if is_default:
        activations = {getattr(graphs.layer_at(base, p), "activation", None) for p in paths}
        penalty.undo_tanh = activations == {keras.activations.tanh}
    kind = "nuisance" if isinstance(penalty, HSICRegularization) else "groups"
    extras = [_new_input(base, kind) if groups is None else groups]
    extras += [] if labels is None or predicted else [labels]
    if joint or predicted:
        classes = PredictedClasses(confidence, from_logits) if predicted else None
        views = [paths] if joint else paths
        model = _append(base, views, penalty, extras, classes)
    else:
        model = base
        for path in paths:
            model, extras = _insert(model, path, penalty, extras)
    known = {x.name for x in base.inputs}
    added = [x.name for x in extras if x.name not in known]
    model = tasks.with_preprocessor_of(base, model, added)
    model.dtype_policy = base.dtype_policy  # by which `compile` scales a float16 loss
    return model


def _check(base: keras.Model, penalty: Any, labels: Any) -> None:
    if not isinstance(penalty, Penalty):
        raise ValueError(
            f"`penalty` must be an MMDRegularization or HSICRegularization. Received: {penalty!r}"
        )
    if not isinstance(labels, keras.KerasTensor | None):
        raise ValueError(f'`labels` must be a keras.Input, or "predicted". Received: {labels!r}')
    Graph.of(base)
    for name in _TRAINING_METHODS:
        if getattr(type(base), name) not in (getattr(keras.Model, name), getattr(Model, name)):
            raise ValueError(
                f"`base` has a `{name}` of its own, which the new model would lose. Attach to "
                "keras.Model(base.input, base.output), and build your class from the result's "
                "`input` and `output`."
            )


def _require_fixed_size(model: keras.Model, path: LayerPath) -> None:
    call = graphs.only_call(model, path)
    if len(path) > 1:
        _require_fixed_size(call.operation, path[1:])
    elif None in (shape := call.outputs[0].shape)[1:]:
        raise ValueError(
            f"The features of '{path[0]}' must have a fixed size. Received: the shape {shape}. "
            "Name a layer after a pooling, or fix the input's shape."
        )


def _new_input(base: keras.Model, stem: str) -> keras.KerasTensor:
    dtype = "float32" if stem == "nuisance" else "int32"
    taken = {layer.name for layer in all_layers(base)}
    names = itertools.chain([stem], (f"{stem}_{i}" for i in itertools.count(1)))
    return keras.Input((), dtype=dtype, name=next(name for name in names if name not in taken))


def _widened(inputs: Any, extras: Sequence[keras.KerasTensor]) -> Any:
    if isinstance(inputs, dict):
        return {**inputs, **{x.name: x for x in extras}}
    return [*(inputs if isinstance(inputs, list | tuple) else [inputs]), *extras]


def _insert(
    base: keras.Model, path: LayerPath, penalty: Penalty, extras: list[Any]
) -> tuple[Model, list[Any]]:
    """The model with the penalty right after a layer, and its own inputs for `extras`."""
    graph, target = Graph.of(base), graphs.only_call(base, path)
    is_output = any(producer(x) is target for x in tree.flatten(graph.outputs))
    present = {id(x) for x in tree.flatten(graph.inputs)}
    wide = _widened(graph.inputs, [x for x in extras if id(x) not in present])
    copies = {id(x): graphs.fresh(x) for x in tree.flatten(wide)}
    penalty_inputs = [copies[id(x)] for x in extras]

    def call(layer: Any, *args: Any, **kwargs: Any) -> Any:
        if layer is not target.operation:
            return layer(*args, **kwargs)
        if len(path) > 1:
            # An earlier penalty inside the nested model may have given it these inputs already.
            nested_inputs = {x.name: x for x in tree.flatten(Graph.of(layer).inputs)}
            passed = {id(x) for x in tree.flatten(args[0])}
            inside = [
                nested_inputs.get(x.name) if id(x) in passed else None for x in penalty_inputs
            ]
            new = [x for x, known in zip(penalty_inputs, inside, strict=True) if known is None]
            inside = [
                graphs.fresh(x) if known is None else known
                for x, known in zip(penalty_inputs, inside, strict=True)
            ]
            inner = _insert(layer, path[1:], penalty, inside)[0]
            return inner(_widened(args[0], new), *args[1:], **kwargs)
        features = layer(*args, **kwargs)
        penalised = penalty(features, *penalty_inputs)
        # The tie keeps the output's name.
        return connectors.tied(features, penalised) if is_output else penalised

    inputs = tree.map_structure(lambda x: copies[id(x)], wide)
    return Model(*Graph(wide, graph.outputs).replay(call, inputs), name=base.name), penalty_inputs


def _append(
    base: keras.Model,
    views: Sequence[Any],
    penalty: Penalty,
    extras: list[Any],
    classes: PredictedClasses | None,
) -> Model:
    """The model with the penalty after its output, where it can see several layers' results.

    Args:
        views: For each call of the penalty, a layer's path or a list of paths.
    """
    paths = [path for view in views for path in (view if isinstance(view, list) else [view])]
    for path in paths:
        graphs.only_call(base, path)
    (inputs, outputs), results = graphs.tap(base, paths)
    features = dict(zip(paths, results, strict=True))
    each = zip(tree.flatten(Graph.of(base).inputs), tree.flatten(inputs), strict=True)
    copies = {id(old): new for old, new in each}
    new = {id(x): graphs.fresh(x) for x in extras if id(x) not in copies}
    penalty_inputs = [(copies | new)[id(x)] for x in extras]
    if classes:
        probabilities = tree.flatten(outputs)[0]
        if len(probabilities.shape) > 2:
            raise ValueError(
                'labels="predicted" needs a first output with one row of probabilities for each '
                f"row. Received: shape {probabilities.shape}"
            )
        penalty_inputs.append(classes(probabilities))
    for view in views:
        chosen = [features[path] for path in view] if isinstance(view, list) else features[view]
        outputs = connectors.tied(outputs, penalty(chosen, *penalty_inputs))
    return Model(_widened(inputs, list(new.values())), outputs, name=base.name)

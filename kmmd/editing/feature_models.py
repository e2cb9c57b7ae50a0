"""The part of a model that leads to one of its layers."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import keras
from keras import tree

from kmmd.backend.keras_private import Functional
from kmmd.editing import graphs, inspection, stripping, tasks
from kmmd.editing.graphs import Graph, LayerPath
from kmmd.support.registry import register
from kmmd.support.warning import warn


@register
class FeatureModel(Functional):
    """A model of some of another's inputs. Given all of them, it picks its own.

    Args:
        places: Those of `inputs` among the other model's flattened inputs.
        total: How many inputs the other model has.
    """

    def __init__(
        self,
        inputs: Any,
        outputs: Any,
        name: str | None = None,
        *,
        places: Sequence[int],
        total: int,
        **kwargs: Any,
    ) -> None:
        super().__init__(inputs, outputs, name=name, **kwargs)
        self.places, self.total = tuple(places), total

    def __call__(self, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        return super().__call__(self._own(inputs), *args, **kwargs)

    def call(self, inputs: Any, training: bool | None = None, mask: Any = None) -> Any:
        # On JAX, Keras does not go through `__call__`.
        return super().call(self._own(inputs), training=training, mask=mask)

    def _own(self, given: Any) -> Any:
        if isinstance(given, dict) and not isinstance(self.input, dict):
            has_all = all(x.name in given for x in self.inputs)
            return tree.map_structure(lambda x: given[x.name], self.input) if has_all else given
        if isinstance(given, dict):
            named = {key: part for key, part in given.items() if key in self.input}
            if len(tree.flatten(named)) <= len(self.places):  # or else a key holds more than ours
                return named
        flat = tree.flatten(given)
        if len(flat) != self.total:
            return given
        return tree.pack_sequence_as(self.input, [flat[place] for place in self.places])

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "places": list(self.places), "total": self.total}


def feature_model(model: keras.Model, layer: str | None = None) -> keras.Model:
    """A model that shares the weights, and gives the penalised features or another layer's.

    Its inputs are those that lead to the layer. Where that leaves some out, it can also be called
    with all that `strip(model)` takes, and a `.keras` file of it loads after `import kmmd`; `strip`
    makes it plain. Otherwise it is a plain `keras.Model`. That of a KerasHub task keeps the
    preprocessor, so its `predict` takes raw images or texts.

    >>> base = keras.Sequential([keras.Input((3,)), keras.layers.Dense(4, name="hidden")])
    >>> kmmd.feature_model(kmmd.attach(base, "hidden")).output_shape
    (None, 4)

    Args:
        model: A functional or Sequential model, or one of `kmmd.models`.
        layer: The layer's name, or `outer/name`. By default the penalised layer. Of several it is
            the first, and a warning says which that is.

    Returns:
        The model from those inputs to the layer's result.

    Raises:
        ValueError: If the model is subclassed, has no such layer, or has no penalty to go by.
    """
    return tasks.with_preprocessor_of(model, features_of(model, layer).model)


class Features(NamedTuple):
    model: keras.Model
    all_inputs: Any  # its own and those of the stripped model, as symbolic tensors


def features_of(model: keras.Model, layer: str | None) -> Features:
    model = stripping.functional(model)
    if layer is None:
        part = _up_to(model, _first_penalty(model), lambda views: tree.flatten(views)[0])
    else:
        part = _up_to(model, graphs.find(model, layer), lambda result: result)
    accepted = sorted({*stripping.own_inputs(model), *part.kept_inputs})
    graph, name = Graph.of(part.model), f"{model.name}_features"
    if accepted == part.kept_inputs:
        return Features(keras.Model(*graph, name=name), graph.inputs)
    places = [accepted.index(place) for place in part.kept_inputs]
    narrow = FeatureModel(*graph, name=name, places=places, total=len(accepted))
    return Features(narrow, graphs.only(Graph.of(model).inputs, accepted))


def _up_to(model: keras.Model, path: LayerPath, pick: Callable[[Any], Any]) -> stripping.Stripped:
    """The model that ends at what `pick` takes of the layer's first result."""
    results: list[Any] = []

    def call(layer: Any, *args: Any, **kwargs: Any) -> Any:
        result = layer(*args, **kwargs)
        if layer.name == path[0] and not results:
            inside = path[1:]
            results.append(_up_to(layer, inside, pick)(*args, **kwargs) if inside else pick(result))
        return result

    inputs = Graph.of(model).replay(call).inputs
    return stripping.without_penalties(keras.Model(inputs, results[0], name=model.name))


def _first_penalty(model: keras.Model) -> LayerPath:
    paths = inspection.penalty_paths(model)
    if not paths:
        raise ValueError("`model` has no penalty, so `layer` must name the layer to read.")
    names = [name for path in paths for name in inspection.penalised_layers(model, path)]
    first, *others = dict.fromkeys(names)
    if others:
        warn(
            f"Several layers are penalised. The features are those of '{first}', not of "
            f"{', '.join(map(repr, others))}. Name the layer to choose one."
        )
    return paths[0]

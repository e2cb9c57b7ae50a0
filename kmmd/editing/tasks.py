"""Keeping the preprocessor of a KerasHub task in the models that are made from it.

A task's preprocessor is no part of its graph. The task applies it to the data in `fit`, `evaluate`
and `predict`, which lets a tokenizer run on any backend. `PreprocessingModel` does the same.
"""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
from keras import tree
from keras.utils import pack_x_y_sample_weight, unpack_x_y_sample_weight

from kmmd.backend import keras_private
from kmmd.editing.graphs import Graph
from kmmd.editing.model import Model
from kmmd.support import checks
from kmmd.support.registry import register
from kmmd.training import batcher, datasets

#: Keras's own default.
BATCH_SIZE = 32


@register
class PreprocessingModel(Model):
    """A model that is fed raw rows, such as texts, followed by its penalties' inputs.

    As with a KerasHub task, a direct call `model(inputs)` takes what is already preprocessed.

    Args:
        preprocessor: The layer that turns raw rows into the graph's inputs. The attribute can be
            set to None, to feed those inputs yourself.
        extra_inputs: The names of the inputs that follow the raw rows, such as the groups.
    """

    def __init__(
        self,
        inputs: Any,
        outputs: Any,
        name: str | None = None,
        *,
        preprocessor: Any,
        extra_inputs: Sequence[str] = (),
        **kwargs: Any,
    ) -> None:
        super().__init__(inputs, outputs, name=name, **kwargs)
        if isinstance(preprocessor, dict):  # as a .keras file holds it
            preprocessor = keras.saving.deserialize_keras_object(preprocessor)
        self.preprocessor = preprocessor
        self.extra_inputs = tuple(extra_inputs)

    def preprocess_samples(self, x: Any, y: Any = None, sample_weight: Any = None) -> Any:
        """A raw batch as the graph takes it. The name is KerasHub's."""
        raw, extras = self._split(x)
        inputs, y, sample_weight = preprocessed(self.preprocessor, raw, y, sample_weight)
        return _batch(arranged(self.input, inputs, extras), y, sample_weight)

    def graph_batch(self, x: Any, y: Any = None, sample_weight: Any = None) -> tuple[Any, Any, Any]:
        """`(x, y, sample_weight)` as the graph takes them, from one batch of raw arrays."""
        import tensorflow as tf  # on the JAX backend, only preprocessing needs it

        if self.preprocessor is None:
            return x, y, sample_weight
        batch = tree.map_structure(
            lambda array: tf.constant(array) if array.dtype == object else array,
            self._rows(x, y, sample_weight),
        )
        batch = self.preprocess_samples(*unpack_x_y_sample_weight(batch))
        return unpack_x_y_sample_weight(tree.map_structure(np.asarray, batch))

    def fit(self, *args: Any, **kwargs: Any) -> Any:
        if self.preprocessor is None:
            return super().fit(*args, **kwargs)
        options = _by_name(keras.Model.fit, args, kwargs)
        rows, size = self._pop_rows(options), options.pop("batch_size", None)
        validation, share = options.get("validation_data"), options.pop("validation_split", 0)
        if validation is not None:
            validation = self._rows(*unpack_x_y_sample_weight(validation))
        elif share:
            rows, validation = _split_off(rows, share)
        if validation is not None:
            validation_size = options.pop("validation_batch_size", None) or size
            options["validation_data"] = self._batches(validation, validation_size)
        batches = self._batches(rows, size, shuffle=options.pop("shuffle", True))
        return super().fit(batches, shuffle=False, **options)

    def evaluate(self, *args: Any, **kwargs: Any) -> Any:
        if self.preprocessor is None or keras_private.is_called_by_fit(kwargs):
            return super().evaluate(*args, **kwargs)
        options = _by_name(keras.Model.evaluate, args, kwargs)
        batches = self._batches(self._pop_rows(options), options.pop("batch_size", None))
        return super().evaluate(batches, **options)

    def predict(self, x: Any, batch_size: int | None = None, *args: Any, **kwargs: Any) -> Any:
        if self.preprocessor is not None:
            x, batch_size = self._batches(self._rows(x), batch_size), None
        return super().predict(x, batch_size, *args, **kwargs)

    def train_on_batch(
        self, x: Any, y: Any = None, sample_weight: Any = None, *args: Any, **kwargs: Any
    ) -> Any:
        return super().train_on_batch(*self.graph_batch(x, y, sample_weight), *args, **kwargs)

    def test_on_batch(
        self, x: Any, y: Any = None, sample_weight: Any = None, *args: Any, **kwargs: Any
    ) -> Any:
        return super().test_on_batch(*self.graph_batch(x, y, sample_weight), *args, **kwargs)

    def predict_on_batch(self, x: Any) -> Any:
        return super().predict_on_batch(self.graph_batch(x)[0])

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "preprocessor": keras.saving.serialize_keras_object(self.preprocessor),
            "extra_inputs": list(self.extra_inputs),
        }

    def _split(self, x: Any) -> tuple[Any, dict[str, Any]]:
        """The raw rows, and the extra inputs by name."""
        names = self.extra_inputs
        if not names:
            return x, {}
        if isinstance(x, dict) and x.keys() > set(names):
            raw = {key: part for key, part in x.items() if key not in names}
            return raw, {name: x[name] for name in names}
        count = len(x) - len(names) if isinstance(x, list | tuple) else 0
        if count < 1 or isinstance(x[-1], str | bytes):
            raise ValueError(
                f"This model takes [x, {', '.join(names)}], where x is what its preprocessor "
                "takes. To predict from x alone, use kmmd.strip(model)."
            )
        return x[0] if count == 1 else tuple(x[:count]), dict(zip(names, x[count:], strict=True))

    def _pop_rows(self, options: dict[str, Any]) -> Any:
        return self._rows(*(options.pop(name, None) for name in ("x", "y", "sample_weight")))

    def _rows(self, x: Any, y: Any = None, sample_weight: Any = None) -> Any:
        """A data set as it is, or else arrays in the structure of one batch."""
        if datasets.is_dataset(x):
            if y is not None or sample_weight is not None:
                raise ValueError("With a data set as `x`, it must hold `y` and `sample_weight`.")
            return x
        raw, extras = self._split(x)
        x = raw_arrays((raw, *extras.values()) if extras else raw)
        others = [batcher.map_arrays(_array, part) for part in (y, sample_weight)]
        rows = tree.lists_to_tuples(_batch(x, *others))
        for part in tree.flatten(rows):
            checks.same_rows("x, y and sample_weight", len(part), len(tree.flatten(x)[0]))
        return rows

    def _batches(self, rows: Any, size: int | None, *, shuffle: bool = False) -> Any:
        if not datasets.is_dataset(rows):
            rows = batcher.one_pass(rows, size or BATCH_SIZE, shuffle=shuffle)
        return graph_batches(self, rows)


def preprocessor_of(model: keras.Model) -> keras.Layer | None:
    """The layer that a task applies outside its graph, or None for any other model."""
    if not hasattr(model, "preprocess_samples"):
        return None
    owner = type(model).preprocess_samples.__module__.partition(".")[0]
    if owner not in ("keras_hub", "kmmd"):
        changed = "preprocess_samples"
    elif type(model).predict_step is not keras.Model.predict_step:
        changed = "predict_step"
    else:
        return getattr(model, "preprocessor", None)
    raise ValueError(
        f"{type(model).__name__} has a `{changed}` of its own, which the new model would lose. "
        "Use keras.Model(task.input, task.output), and do that step yourself."
    )


def with_preprocessor_of(original: keras.Model, model: Any, added: Sequence[str] = ()) -> Any:
    """`model`, which was made from the graph of `original`, with any preprocessor of that.

    Args:
        added: The names of the inputs that `model` has and `original` lacks, in the order fed.
    """
    preprocessor = preprocessor_of(original)
    if preprocessor is None:
        return model
    graph, names = Graph.of(model), {x.name for x in model.inputs}
    extras = [name for name in (*getattr(original, "extra_inputs", ()), *added) if name in names]
    return PreprocessingModel(*graph, model.name, preprocessor=preprocessor, extra_inputs=extras)


def graph_batches(model: keras.Model, batches: Any) -> Any:
    """A `tf.data` set as any model's graph takes it, from one as its `fit` takes it."""
    import tensorflow as tf  # on the JAX backend, only the batches need it

    if preprocessor_of(model) is None:
        return batches
    return batches.map(model.preprocess_samples, tf.data.AUTOTUNE).prefetch(tf.data.AUTOTUNE)


def preprocessed(preprocessor: Any, raw: Any, y: Any = None, sample_weight: Any = None) -> Any:
    """`(inputs, y, sample_weight)`. A language model's preprocessor makes the last two itself."""
    if "sample_weight" not in inspect.signature(preprocessor.call).parameters:
        return preprocessor(raw), y, sample_weight
    return unpack_x_y_sample_weight(preprocessor(raw, y=y, sample_weight=sample_weight))


def arranged(expected: Any, inputs: Any, extras: dict[str, Any]) -> Any:
    """A preprocessor's result and the extra inputs, in the structure of a graph's inputs."""
    if isinstance(expected, dict):
        return {key: extras[key] if key in extras else inputs[key] for key in expected}
    flat = [*tree.flatten(inputs), *extras.values()]
    return tree.lists_to_tuples(tree.pack_sequence_as(expected, flat))


def _batch(x: Any, y: Any, sample_weight: Any) -> tuple[Any, ...]:
    """Always a tuple, so that `tf.data` does not take the parts of `x` for `x` and `y`."""
    return (x,) if y is None else pack_x_y_sample_weight(x, y, sample_weight)


def _by_name(method: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> dict[str, Any]:
    names = list(inspect.signature(method).parameters)[1:]
    return dict(**dict(zip(names, args, strict=False)), **kwargs)


def _split_off(rows: Any, share: float) -> tuple[Any, Any]:
    """The first rows, and the last `share` of them, as Keras's `validation_split` takes them."""
    count = 0 if datasets.is_dataset(rows) else len(tree.flatten(rows)[0])
    cut = int(count * (1 - share))
    if not 0 < cut < count:
        raise ValueError(
            f"validation_split={share} needs arrays, with rows on both sides of the split."
        )
    return tree.map_structure(lambda a: a[:cut], rows), tree.map_structure(lambda a: a[cut:], rows)


def raw_arrays(raw: Any) -> Any:
    """Raw rows in arrays. As in KerasHub, a tuple or a dict holds several, and a list is one."""
    if isinstance(raw, dict):
        return {key: raw_arrays(part) for key, part in raw.items()}
    return tuple(map(raw_arrays, raw)) if isinstance(raw, tuple) else _array(raw)


def _array(values: Any) -> np.ndarray | None:
    if values is None:
        return None
    # An array of text with a fixed width would give each row the room of the longest.
    is_text = isinstance(values, list) and all(isinstance(row, str | bytes) for row in values)
    array = np.asarray(values, object if is_text else None)
    if not array.ndim:
        raise ValueError(
            "A model with a preprocessor takes arrays, lists of rows or a tf.data set. "
            f"Received: {type(values).__name__}"
        )
    if array.dtype.kind in "UST":
        return array.astype(object)
    return array.astype(keras.config.floatx()) if array.dtype == "float64" else array

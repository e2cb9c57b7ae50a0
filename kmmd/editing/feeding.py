"""Feeding a model that `attach` made with `(x, groups)`, however `x` is nested."""

from typing import Any

import keras
import numpy as np
from keras import ops, tree

from kmmd.backend import Tensor
from kmmd.backend.keras_private import consumers, producer
from kmmd.support import checks
from kmmd.training.datasets import TrainingIds
from kmmd.training.penalty import penalties


def regrouped(model: keras.Model, given: Any) -> Any:
    """`given` in the structure of the model's inputs. What already has it is left as it is."""
    expected = model.input
    if not isinstance(given, list | tuple) or not given or not tree.is_nested(given[0]):
        return given
    is_flat_list = isinstance(expected, list | tuple) and not any(map(tree.is_nested, expected))
    if not isinstance(given[0], dict):
        flat = tree.flatten(given)
        return (
            tree.pack_sequence_as(expected, flat)
            if is_flat_list and len(flat) == len(expected)
            else given
        )
    if not (is_flat_list or isinstance(expected, dict)):
        return given
    names = (
        list(expected) if isinstance(expected, dict) else [x.name for x in tree.flatten(expected)]
    )
    named, extras = dict(given[0]), given[1:]
    rest = [name for name in names if name not in named]
    if len(rest) != len(extras):
        return given
    if isinstance(expected, dict):  # its keys have no order, so the groups are known by name
        first = [name for name in rest if name.startswith(("groups", "nuisance"))]
        if len(rest) > 1 and len(first) != 1:
            raise ValueError(
                f"It is not clear which of the inputs {rest} is which. Pass one dict with all of "
                "them."
            )
        rest = first + [name for name in rest if name not in first]
    named |= dict(zip(rest, extras, strict=True))
    return (
        named
        if isinstance(expected, dict)
        else tree.pack_sequence_as(expected, [named[n] for n in names])
    )


def training_ids(model: keras.Model, x: Any) -> TrainingIds:
    """The distinct groups and labels, where arrays or `balanced_batches` give them."""
    given = checked_ids(model, x)
    ids = {name: np.unique(each[each >= 0]).astype(int).tolist() for name, each in given.items()}
    return getattr(x, "training_ids", TrainingIds(**ids))


def checked_ids(model: keras.Model, x: Any) -> dict[str, np.ndarray]:
    """The arrays for the inputs that `attach` added, if they are ids."""
    given, ids = _for_each_input(model, regrouped(model, x)), {}
    for value, declared in zip(given, model.inputs, strict=False):
        is_ids = declared.name in ("groups", "labels") and "int" in declared.dtype
        if not (is_ids and np.ndim(value) and len(value)):
            continue
        value = np.asarray(value)
        if isinstance(value.flat[0], str):
            raise ValueError(
                f"The input '{declared.name}' takes whole numbers, and not names. Number the names "
                "with np.unique(names, return_inverse=True)[1]."
            )
        if value.dtype.kind in "biuf":
            ids[declared.name] = value
    if "labels" in ids:
        wanted = "classes to compare within. Cut a regression's targets into some"
        checks.every_row("labels", ~(ids["labels"] % 1 > 0), wanted, ids["labels"])
    return ids


def _for_each_input(model: keras.Model, given: Any) -> list[Any]:
    """In the order of the model's inputs, or nothing if they do not match."""
    if len(flat := tree.flatten(given)) != len(model.inputs):
        return []
    if isinstance(given, dict) and not isinstance(model.input, dict):
        return [given.get(x.name) for x in model.inputs]
    return flat


def report_fractional_ids(model: keras.Model, given: Any) -> None:
    """Keras casts an input to its dtype before a penalty can see that it was no whole number."""
    for value, declared in zip(_for_each_input(model, given), model.inputs, strict=False):
        if "int" in declared.dtype and "float" in str(getattr(value, "dtype", "")):
            readers = [node.operation for node in consumers(producer(declared).operation)]
            affected = {p for layer in readers if layer in model.layers for p in penalties(layer)}
            for penalty in sorted(affected, key=lambda p: p.name):
                penalty.report_invalid(_is_fractional(value))


def _is_fractional(values: Tensor) -> Tensor:
    return ops.any(ops.not_equal(values, ops.round(values)))

"""Feeding a model that `attach` made with `(x, groups)`, however `x` is nested."""

from typing import Any

import keras
from keras import ops, tree

from kmmd.backend import Tensor
from kmmd.backend.keras_private import consumers, producer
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


def report_fractional_ids(model: keras.Model, given: Any) -> None:
    """Keras casts an input to its dtype before a penalty can see that it was no whole number."""
    flat = tree.flatten(given)
    if len(flat) != len(model.inputs):
        return
    if isinstance(given, dict) and not isinstance(model.input, dict):
        flat = [given.get(x.name) for x in model.inputs]
    for value, declared in zip(flat, model.inputs, strict=True):
        if "int" in declared.dtype and "float" in str(getattr(value, "dtype", "")):
            readers = [node.operation for node in consumers(producer(declared).operation)]
            affected = {p for layer in readers if layer in model.layers for p in penalties(layer)}
            for penalty in sorted(affected, key=lambda p: p.name):
                penalty.report_invalid(_is_fractional(value))


def _is_fractional(values: Tensor) -> Tensor:
    return ops.any(ops.not_equal(values, ops.round(values)))

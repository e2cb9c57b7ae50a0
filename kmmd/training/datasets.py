"""Looking into a `tf.data` set."""

from typing import Any

import numpy as np
from keras import tree

#: This many rows of a data set are read, so it may be endless.
MOST_ROWS = 100_000
MOST_BYTES = 2**30


def is_dataset(value: Any) -> bool:
    return hasattr(value, "element_spec")


def first_rows(dataset: Any) -> Any:
    """Its first batches, joined."""
    batches, rows, size = [], 0, 0
    for batch in dataset.as_numpy_iterator():
        parts = tree.flatten(batch)
        if not all(np.ndim(part) for part in parts):
            raise ValueError("The data set must yield batches. Call .batch on it.")
        batches.append(batch)
        rows, size = rows + len(parts[0]), size + sum(part.nbytes for part in parts)
        if rows >= MOST_ROWS or size >= MOST_BYTES:
            break
    if not batches:
        raise ValueError("The data set is empty.")
    return tree.map_structure(lambda *parts: np.concatenate(parts), *batches)

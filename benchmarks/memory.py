"""How much memory a process keeps after each fit, with a penalty and without one.

python benchmarks/memory.py
"""

import gc

import keras
import numpy as np
import psutil

import kmmd

WARM_UP, FITS = 3, 12
RANDOM = np.random.default_rng(0)
X, Y = RANDOM.normal(size=(1024, 20)).astype("float32"), RANDOM.integers(0, 2, 1024)
GROUPS = RANDOM.integers(0, 2, 1024)


def fit(*, penalised: bool) -> None:
    hidden, head = keras.layers.Dense(32, "relu", name="hidden"), keras.layers.Dense(2, "softmax")
    model = keras.Sequential([keras.Input((20,)), hidden, head])
    model = kmmd.attach(model, "hidden") if penalised else model
    model.compile("adam", "sparse_categorical_crossentropy")
    model.fit([X, GROUPS] if penalised else X, Y, batch_size=64, verbose=0)


def megabytes_after(fits: int, *, penalised: bool) -> float:
    for _ in range(fits):
        fit(penalised=penalised)
        gc.collect()
    return psutil.Process().memory_info().rss / 1e6


if __name__ == "__main__":
    gc.freeze()  # what the imports made stays, and need not be searched after each fit
    for name, penalised in (("plain Keras", False), ("with the penalty", True)):
        before = megabytes_after(WARM_UP, penalised=penalised)
        kept = (megabytes_after(FITS, penalised=penalised) - before) / FITS
        print(f"{keras.backend.backend()}, {name}: {kept:.2f} MB kept for each fit")

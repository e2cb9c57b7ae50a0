"""What several test files share."""

import os
import re
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import pytest
import reference

from kmmd.backend import backend

ROOT = Path(__file__).parents[1]
BACKEND = keras.backend.backend()
tensorflow_only = pytest.mark.skipif(BACKEND != "tensorflow", reason="needs the TensorFlow backend")
jax_only = pytest.mark.skipif(BACKEND != "jax", reason="needs the JAX backend")


def value_and_gradient(function, x):
    x = backend.tensor(x)
    if BACKEND == "jax":
        import jax

        value, gradient = jax.value_and_grad(function)(x)
    else:
        import tensorflow as tf

        with tf.GradientTape() as tape:
            tape.watch(x)
            value = function(x)
        gradient = tape.gradient(value, x)
    return float(value), np.asarray(gradient).astype(np.float64)


def assert_matches(function, expected, x, tolerance=1e-3):
    """The value against the reference, and the gradient against its finite differences."""
    value, gradient = value_and_gradient(function, x)
    assert value == pytest.approx(expected(np.asarray(x, np.float64)), rel=tolerance, abs=1e-7)
    # Along the gradient a wrong length shows, and along random directions a missing part does.
    length = np.linalg.norm(gradient)
    directions = [gradient / length, *np.random.default_rng(0).normal(size=(3, *x.shape))]
    np.testing.assert_allclose(
        [np.sum(gradient * v) for v in directions],
        reference.slopes(expected, x, directions),
        atol=tolerance * length,
    )


def shifted_groups(n=60, width=6, groups=3, seed=0):
    random = np.random.default_rng(seed)
    ids = random.permutation(np.arange(n) % groups)
    h = random.normal(size=(n, width)) + 0.7 * random.normal(size=(groups, width))[ids]
    return h.astype("float32"), ids


def python(*arguments, cwd=None, check=True, **environment):
    """Run Python in a new process."""
    done = subprocess.run(
        [sys.executable, *map(str, arguments)],
        capture_output=True,
        text=True,
        cwd=cwd,
        env={**os.environ, **environment},
        timeout=900,
    )
    assert not check or done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done


def examples(page):
    """The Python blocks of a page of the docs."""
    return re.findall(r"^```python\n(.*?)^```", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE)

"""What would go wrong on a GPU or a TPU, as far as a CPU can show it."""

import keras
import numpy as np
import pytest
from helpers import tensorflow_only
from scipy.ndimage import gaussian_filter

import kmmd
from kmmd.engine.batch import Sample
from kmmd.kernels.matrices import Matrix


@pytest.mark.parametrize("policy", ["float32", "mixed_bfloat16"])
def test_local_contrast_is_rounded_only_at_its_end(policy):
    images = 200 + 20 * np.random.default_rng(0).random((2, 12, 9), "float32")
    logs = np.log1p(images.astype("float64"))
    detail = logs - gaussian_filter(logs, (0, 1, 1), mode="nearest")
    strength = gaussian_filter(detail**2, (0, 2, 2), mode="nearest")
    found = keras.ops.cast(kmmd.models.LocalContrast(dtype=policy)(images), "float32")
    tolerance = 1e-4 if policy == "float32" else 2**-8
    np.testing.assert_allclose(found, np.tanh(detail / np.sqrt(strength + 1e-5)), atol=tolerance)


@tensorflow_only
def test_a_metric_has_no_variable_that_tensorflow_keeps_on_the_cpu():
    metric = kmmd.metrics.GroupMMD(capacity=8)
    metric.update_state(np.int32([0, 0, 1, 1]), np.float32([[0], [1], [2], [3]]))
    assert {variable.dtype for variable in metric.variables} == {"float32", "int64"}


def test_rows_that_are_left_out_hold_no_nan_when_they_are_gathered():
    rows, tensor = np.full((4, 2), np.nan, "float32"), keras.ops.convert_to_tensor
    rows[0] = 5
    given = map(
        tensor, (np.float32([1, 0, 1, 1]), np.int32([0, 1, -1, 1]), np.int32([0, 0, 0, -1]))
    )
    blanked = Sample((Matrix(tensor(rows)),), *given).blanked()
    np.testing.assert_array_equal(blanked.views[0].values, np.nan_to_num(rows))

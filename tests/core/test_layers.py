"""`Bottleneck.for_classes`, and the penalty on a discrete code."""

import keras
import numpy as np
import pytest
import reference
from helpers import assert_matches, shifted_groups
from hypothesis import given
from hypothesis import strategies as st

import kmmd
from kmmd.engine.estimate import Plan
from kmmd.engine.inputs import codes
from kmmd.engine.methods.cells import OverCells
from kmmd.estimators import Exact
from kmmd.kernels import Gaussian, Laplacian


@pytest.mark.parametrize(("classes", "units"), [(2, 2), (3, 2), (4, 3), (10, 4), (15, 5), (16, 5)])
def test_a_code_for_classes(classes, units):
    code = kmmd.Bottleneck.for_classes(classes, name="code")
    assert (code.units, code.levels, code.saturation_cost, code.name) == (units, 2, 0.01, "code")


@given(st.integers(2, 10**6), st.integers(2, 9))
def test_a_code_for_classes_has_spare_cells_and_no_needless_unit(classes, levels):
    code = kmmd.Bottleneck.for_classes(classes, levels=levels, saturation_cost=0)
    assert code.cells / levels < 4 / 3 * classes <= code.cells and code.saturation_cost == 0


@pytest.mark.parametrize(
    ("classes", "options", "message"),
    [
        (1, {}, "`classes`.*2 or more"),
        (2.5, {}, "`classes`.*whole"),
        (4, {"levels": 1}, "`levels`"),
        (4, {"units": 3}, "chooses `units`"),
    ],
)
def test_a_code_for_classes_names_bad_input(classes, options, message):
    with pytest.raises(ValueError, match=message):
        kmmd.Bottleneck.for_classes(classes, **options)


@pytest.mark.parametrize(
    ("exact", "rows", "units", "levels", "kernel"),
    [(Exact.BIASED, 120, 2, 3, Gaussian()), (Exact.UNBIASED, 200, 5, 3, Laplacian())],
)
def test_the_sum_over_cells_is_exact(exact, rows, units, levels, kernel):
    h, groups = shifted_groups(rows, units)
    h = np.clip(h.round(), -1, 1)
    groups[:5] = -1
    options = {"kernel": kernel, "labels": np.arange(rows) % 2}
    assert_matches(
        lambda t: kmmd.group_mmd(t, groups, estimator=OverCells(exact, levels**units), **options),
        lambda t: reference.group_mmd(t, groups, estimator=exact, **options),
        h,
    )


def test_only_the_very_output_of_a_bottleneck_is_summed_by_its_cells(monkeypatch):
    used, estimate = [], Plan.estimate
    monkeypatch.setattr(
        Plan, "estimate", lambda p, *a, **k: used.append(p.estimator) or estimate(p, *a, **k)
    )
    h, groups = shifted_groups()
    base = keras.Sequential([keras.Input((6,)), kmmd.Bottleneck(2, 6, name="code")])
    layer = kmmd.MMDRegularization(kernel="gaussian", name="mmd")
    model = kmmd.attach(base, "code", layer)
    model.compile(loss="mse")
    logs = model.evaluate([h, groups], h[:, :2], 60, verbose=0, return_dict=True)
    assert set(used) == {OverCells(Exact.BIASED, 36)}
    expected = reference.group_mmd(np.asarray(base(h)), groups, Gaussian())
    assert logs["mmd"] == pytest.approx(expected, rel=1e-4)

    layer(h, groups)  # the same layer, on features that are no code
    assert float(layer.losses[0]) == pytest.approx(reference.group_mmd(h, groups, Gaussian()), 1e-4)
    code = base(h)
    assert codes.cells_of(code) == 36 and codes.cells_of(code / 2) is None

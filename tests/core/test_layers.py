"""`Bottleneck.for_classes`."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

import kmmd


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

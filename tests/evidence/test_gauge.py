"""The estimate by which `LeakTarget` steers, where groups are too small for the target."""

import numpy as np
import pytest

from kmmd.evidence.gauge import Gauge
from kmmd.inputs.categories import Categories


def drawn(random, rows, count):
    return Categories(random.integers(0, count, rows), list(range(count)))


@pytest.mark.parametrize(
    ("rows", "classes", "groups", "cells"),
    [(200, 1, 2, 2), (400, 10, 2, 16), (1000, 1, 20, 32), (2000, 20, 4, 16)],
)
def test_chance_rarely_passes_for_a_leak(rows, classes, groups, cells):
    random = np.random.default_rng(0)
    gauge = Gauge({"g": drawn(random, rows, groups)}, drawn(random, rows, classes), 0.05)
    found = [gauge.measure(random.integers(0, cells, (rows, 1))) for _ in range(100)]
    assert sum(not measurement.within_noise for measurement in found) <= 5


def test_a_real_leak_of_one_small_group_counts():
    random = np.random.default_rng(0)
    groups, codes = drawn(random, 1000, 20), random.integers(0, 8, (1000, 1))
    codes[groups.ids == 3] %= 4  # half of the cells, which is a distance of 0.5
    found = Gauge({"g": groups}, None, 0.05).measure(codes)
    assert not found.within_noise and found.leak == pytest.approx(0.5, abs=0.1)


def test_a_leak_that_only_all_groups_together_show_counts():
    random = np.random.default_rng(0)
    groups, classes = drawn(random, 1600, 2), drawn(random, 1600, 40)
    codes = groups.ids ^ (random.random(1600) < 0.35)  # a distance of 0.3, or two standard errors
    gauge = Gauge({"g": groups}, classes, 0.05)
    assert not gauge.measure(codes[:, None]).within_noise

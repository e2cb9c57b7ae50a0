"""A row that occurs often may be a placeholder, or one person's. Either must be handled right."""

import pickle

import numpy as np
import pandas as pd
import pytest
from helpers import tensorflow_only
from test_common_checks import saved_numbers

import kmmd
from kmmd.evidence import copies

pytestmark = pytest.mark.filterwarnings("ignore::kmmd.MMDWarning")


def table(rows, seed, empty=(0, 0)):
    """Only the share of placeholders differs between the sites."""
    random = np.random.default_rng(seed)
    site, y = random.integers(2, size=(2, rows))
    x = random.normal(size=(rows, 4)) + np.outer(y, [2, 0, 0, 0])
    x[random.random(rows) < np.take(empty, site)] = [0.3, -0.2, 0.1, 0.4]
    return pd.DataFrame(x, columns=list("abcd")).assign(site=site, y=y)


def test_a_placeholder_is_no_copy_though_the_rows_beside_it_are():
    people = np.random.default_rng(0).normal(size=(300, 3))
    matrix = np.vstack([people, people[:100], np.full((200, 3), -999)])
    same = copies.find(matrix, np.r_[np.arange(400) % 2, np.zeros(200)])
    assert np.array_equal(same[:100], same[300:400]) and len(set(same)) == 500


def test_the_rows_of_an_oversampled_group_are_copies():
    random = np.random.default_rng(0)
    again = np.r_[np.arange(1000), 1000 + random.integers(12, size=1000)]
    assert len(set(copies.find(random.normal(size=(1012, 3))[again], again >= 1000))) == 1012


@pytest.mark.parametrize("kinds", [8, 30])
def test_many_kinds_of_placeholder_are_no_copies_and_an_oversampled_class_is(kinds):
    again = np.r_[np.arange(1000), 1000 + np.arange(600) % kinds]
    matrix, groups = np.random.default_rng(0).normal(size=(1030, 3))[again], again % 2
    with pytest.warns(kmmd.MMDWarning, match=f"600 rows repeat one of {kinds} "):
        assert copies.find(matrix, groups) is None
    assert len(set(copies.find(matrix, groups, again >= 1000))) == 1000 + kinds


@pytest.mark.parametrize("count", [30, 600])
@pytest.mark.parametrize("slips", [[-1] * 20, [1] * 5])
def test_a_blank_or_a_slip_in_the_group_leaves_a_repeated_row_one_persons(count, slips):
    again = np.r_[np.arange(count), np.zeros(200, int)]
    groups = np.r_[again[: -len(slips)] % 2, slips]
    people = copies.people(np.random.default_rng(0).normal(size=(count, 3))[again], ids=groups)
    assert len(set(people)) == count


def test_the_commonest_people_of_an_uneven_panel_are_copies_and_people():
    random = np.random.default_rng(0)
    again = np.r_[np.repeat(np.arange(400), random.zipf(1.8, 400).clip(1, 60)), [0] * 80]
    matrix, groups = random.normal(size=(400, 3))[again], np.r_[again[:-40] % 2, [1] * 40]
    assert len(set(copies.find(matrix, groups))) == 401
    assert len(set(copies.people(matrix, ids=groups))) == 400


def test_a_group_of_nothing_but_one_row_counts_whole():
    matrix = np.vstack([np.random.default_rng(0).normal(size=(500, 3)), np.zeros((200, 3))])
    assert copies.find(matrix, np.arange(700) >= 500) is None


def test_few_rows_are_people_only_if_they_occur_evenly():
    random = np.random.default_rng(0)
    rows = random.normal(size=(60, 3))
    assert copies.people(rows[random.integers(60, size=1500)]) is None
    assert len(set(copies.people(np.tile(rows, (10, 1))))) == 60


def test_the_products_that_all_groups_buy_are_nobodys():
    random = np.random.default_rng(0)
    products, groups = random.normal(size=(60, 3)), np.arange(600) % 2
    assert copies.people(products[np.arange(600) // 10], ids=groups) is None


def test_the_audit_sees_a_placeholder_that_one_group_has():
    rows = table(3000, 0, (0, 0.3))
    result = kmmd.audit(rows[list("abcd")], rows.site, max_leak=0.1)
    assert result.verdict == "missed" and result.leak == pytest.approx(0.3, abs=0.06)


@tensorflow_only
@pytest.mark.parametrize("job", ["hide", "erase"])
def test_such_a_placeholder_is_no_false_pass(job):
    rows, new = table(3000, 0, (0, 0.3)), table(10_000, 1, (0, 0.3))
    roles = {"label": "y"} if job == "hide" else {"ignore": "y"}
    result = getattr(kmmd, job)(rows, hide="site", max_leak=0.1, **roles)
    leak = kmmd.audit(result.model.transform(new[list("abcd")]), new.site).leak
    assert result.verdict != "met" or leak < 0.12


@tensorflow_only
def test_the_same_share_of_placeholders_is_no_drift(tmp_path):
    source, target, new = (table(1500, seed, (0.3, 0.3)).drop(columns="site") for seed in range(3))
    result = kmmd.adapt(source, target.drop(columns="y"), label="y")
    result.save(tmp_path)
    assert result.model.shift_ == "none" and not kmmd.check(tmp_path, new).drift


@tensorflow_only
def test_placeholders_that_look_like_copies_in_a_small_batch_are_no_drift(tmp_path):
    def rows(count, seed):
        frame, kinds = table(count, seed), table(12, 99)[list("abcd")].to_numpy()
        frame.iloc[: count // 3, :4] = kinds[np.arange(count // 3) % 12]
        return frame

    kmmd.hide(rows(2400, 0), label="y", hide="site", max_leak=0.5).save(tmp_path)
    assert not kmmd.check(tmp_path, rows(280, 1)[list("abcd")]).drift


@tensorflow_only
def test_a_person_of_a_panel_who_is_at_two_sites_is_not_named():
    rows = table(300, 0).assign(firm=["Quux"] + ["Acme"] * 299)
    rows = rows.iloc[np.r_[np.repeat(np.arange(300), 3), [0] * 80]].reset_index(drop=True)
    rows.loc[940:, "site"] = 1 - rows.site[0]
    assert b"Quux" not in pickle.dumps(kmmd.hide(rows, label="y", hide="site", max_leak=0.5))


@tensorflow_only
@pytest.mark.parametrize("job", ["hide", "erase", "adapt"])
def test_no_saved_number_depends_on_a_repeated_persons_value(job, tmp_path, monkeypatch):
    """Rows are ordered by their hashes, so those must leave the planted column out."""
    digests = kmmd.jobs.workflow.splitting.digests
    monkeypatch.setattr(kmmd.jobs.workflow.splitting, "digests", lambda x: digests(x[["a"]]))
    numbers = []
    for income in (48213.0, 31337.0):
        rows = table(600, 0).assign(income=income * (np.arange(600) == 0))
        rows = pd.concat([rows, rows.iloc[[0] * 60]], ignore_index=True)
        if job == "adapt":
            target = table(600, 1).assign(income=0.0)
            result = kmmd.adapt(rows, target, label="y", ignore="site")
        else:
            roles = {"label": "y"} if job == "hide" else {"ignore": "y"}
            result = getattr(kmmd, job)(rows, hide="site", max_leak=0.5, **roles)
        result.save(folder := tmp_path / str(income))
        numbers.append(saved_numbers(folder))
    np.testing.assert_allclose(*numbers, rtol=1e-6, atol=1e-9)


def failed_labs(rows, seed, code, side):
    """A fifth of one site's people lack all measurements, which is a true leak of 0.2."""
    random = np.random.default_rng(seed)
    site = random.integers(2, size=rows)
    labs = random.normal(size=(rows, 4)).round(2)
    is_failed = (site == 1) & (random.random(rows) < 0.2)
    labs[is_failed] = code
    sides = {
        "age": np.c_[random.normal(50, 10, rows).round(), random.integers(2, size=rows)],
        "dummies": np.hstack([np.eye(n)[random.integers(n, size=rows)] for n in (10, 8)]),
    }
    return np.hstack([labs, sides[side]]), site, is_failed


@pytest.mark.parametrize("side", ["age", "dummies"])
@pytest.mark.parametrize("code", [-999, np.nan, 0.01])
def test_people_who_lack_all_measurements_are_no_copies_of_each_other(code, side):
    matrix, site, is_failed = failed_labs(6000, 0, code, side)
    again = np.r_[np.arange(6000), np.flatnonzero(~is_failed)[:300]]
    same = copies.find(matrix[again], site[again])
    assert len(set(same[:6000][is_failed])) > 0.95 * is_failed.sum()
    assert np.array_equal(same[6000:], same[again[6000:]])


def test_the_audit_sees_that_one_group_lacks_its_measurements():
    matrix, site, _ = failed_labs(3000, 1, -999, "age")
    result = kmmd.audit(matrix, site, max_leak=0.1)
    assert result.verdict == "missed" and result.leak == pytest.approx(0.2, abs=0.05)


def test_a_placeholder_with_a_class_of_its_own_is_no_copy():
    matrix = np.vstack([np.random.default_rng(0).normal(size=(1000, 3)), np.full((150, 3), 0.5)])
    groups = np.r_[np.arange(1000) % 2, np.ones(150)]
    assert copies.find(matrix, groups, np.arange(1150) >= 1000) is None
    assert copies.people(matrix, ids=groups) is None


@pytest.mark.parametrize(("count", "movers"), [(400, 30), (400, 100), (90, 0), (90, 6)])
def test_people_who_move_between_groups_take_nobodys_protection(count, movers):
    random = np.random.default_rng(0)
    again = np.repeat(np.arange(count), random.integers(18, 30, count))
    groups = np.where(again < movers, np.arange(len(again)), again) % 2
    assert len(set(copies.people(random.normal(size=(count, 3))[again], ids=groups))) == count


def purchases(seed):
    random = np.random.default_rng(seed)
    price, is_liked = random.lognormal(3, 0.5, 120).round(2), random.random(120) < 0.5
    product, customer = random.integers([120, 600], size=(3000, 2)).T
    names = [f"p{number}" for number in product]
    columns = {"product": names, "price": price[product], "y": is_liked[product]}
    return pd.DataFrame(columns).assign(customer=customer)


@tensorflow_only
def test_a_product_that_many_customers_buy_does_not_make_them_one_unit():
    source, target = purchases(0)[:2000], purchases(0)[2000:]
    model = kmmd.adapt(source, target.drop(columns="y"), label="y", units="customer").model
    assert np.mean(model.predict(target[["product", "price"]]) == target.y) > 0.9


@tensorflow_only
def test_a_warning_tells_when_most_rows_are_taken_for_repeated_people():
    rows = purchases(0).drop(columns="customer")
    with pytest.warns(kmmd.MMDWarning, match="records of only 120 people.*pass `units`"):
        kmmd.adapt(rows, rows.drop(columns="y"), label="y")

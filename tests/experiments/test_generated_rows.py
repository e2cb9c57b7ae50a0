"""`Generator` on rows of any real numbers."""

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from scipy import stats

import kmmd
from kmmd.models import Generator
from kmmd.models.quantiles import Quantiles

LONE = 48213.0


def table(count, seed):
    random = np.random.default_rng(seed)
    z, noise = random.normal(size=(2, count))
    columns = {"income": 1e4 * np.exp(z), "dose": 1e-5 * (z + noise / 3), "flag": noise > 1}
    return pd.DataFrame(columns).assign(same=7.5, gift=LONE * (np.arange(count) == 0)).astype(float)


@pytest.fixture(scope="module")
def generator():
    model = Generator((5,), 4, (32, 32), samples=250, max_value=None)
    model.compile()
    model.fit(table(1000, 0), batch_size=250, epochs=150, verbose=0)
    return model


def test_rows_come_in_their_own_units_with_their_dependence(generator):
    real, made = table(2000, 1).to_numpy(), generator.generate(2000, 0)
    assert all(stats.ks_2samp(real[:, i], made[:, i]).statistic < 0.08 for i in range(3))
    assert stats.spearmanr(made[:, :2]).statistic == pytest.approx(0.94, abs=0.04)
    assert set(made[:, 2]) == {0, 1} and set(made[:, 3]) == {7.5} and set(made[:, 4]) == {0}


def test_no_quantile_is_one_rows_value(generator):
    kept, rows = generator.quantiles.table.numpy(), table(1000, 0).to_numpy("float32")
    assert not np.isin(kept[:, 0], rows[:, 0]).any() and not kept[:, 4].any()


def test_the_quantiles_of_few_rows_hold_one_number_for_each_eight():
    layer, rows = Quantiles(1), table(400, 0)[["income"]].to_numpy("float32")
    layer.adapt(rows)
    distinct = np.unique(layer.table.numpy()).astype(float)
    assert np.sum(np.abs(np.diff(distinct, 2)) > 0.05) <= 400 / 8


def test_a_code_for_missing_is_not_blended_with_the_values():
    layer, random = Quantiles(1), np.random.default_rng(0)
    layer.adapt(random.choice([-999, 0.5, 1.5], (400, 1)))
    assert set(np.ravel(layer(random.normal(size=(20_000, 1))))) == {-999, 0.5, 1.5}


def test_rare_categories_are_left_out_and_not_averaged():
    layer, scores = Quantiles(1), np.random.default_rng(0).normal(size=(20_000, 1))
    layer.adapt(np.repeat([10.0, 20, 30, 40, 99], [330, 330, 330, 5, 5])[:, None])
    assert set(np.ravel(layer(scores))) == {10, 20, 30}
    with pytest.warns(kmmd.MMDWarning, match="column 0, 40% of the rows"):
        layer.adapt(np.repeat([1.0, 3, 5], [6, 18, 6])[:, None])


def test_mistakes_that_would_give_wrong_rows_are_refused(generator):
    with pytest.raises(ValueError, match="outside the range of the first fit"):
        generator.fit(table(100, 0).iloc[:, ::-1])
    with pytest.raises(ValueError, match="must be fitted"):
        Generator(5, max_value=None).generate(3)
    with pytest.raises(ValueError, match="takes any numbers with None"):
        Generator((5,)).fit(table(100, 0))


def test_a_batch_from_one_end_of_a_sorted_table_trains():
    model, rows = Generator((1,), 2, (4,), samples=20, max_value=None), np.arange(40.0)[:, None]
    model.compile(jit_compile=False)
    assert np.isfinite([model.train_on_batch(batch) for batch in np.split(rows, 2)]).all()


def test_it_is_saved_and_exported_whole(generator, tmp_path):
    generator.save(tmp_path / "rows.keras")
    kmmd.export(generator, tmp_path / "served")
    loaded, h = keras.saving.load_model(tmp_path / "rows.keras"), np.full((3, 4), 0.3, "float32")
    served = tf.saved_model.load(tmp_path / "served")
    for made in (loaded(h), served.serve(h)):
        np.testing.assert_allclose(made, generator(h), rtol=1e-4)
    loaded.fit(
        tf.data.Dataset.from_tensor_slices(table(100, 1).to_numpy()).batch(50),
        shuffle=False,
        verbose=0,
    )
    np.testing.assert_array_equal(loaded.quantiles.table, generator.quantiles.table)


def test_scores_are_normal_also_for_tied_values_and_lead_back():
    rows, layer = table(4000, 2).to_numpy("float32")[:, :4], Quantiles(4)
    layer.adapt(rows)
    scores = np.asarray(layer.scores(rows, np.random.default_rng(0).random(rows.shape, "float32")))
    assert all(stats.kstest(column, "norm").statistic < 0.025 for column in scores.T)
    back = np.asarray(layer(scores))
    assert (
        np.median(np.abs(back / rows - 1)[:, 0]) < 0.01
        and np.mean(back[:, 2] == rows[:, 2]) > 0.995
    )


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (table(50, 0).assign(dose=np.nan), "finite numbers. Received: nan in row 0"),
        (table(50, 0).assign(dose=1.7e9 + np.arange(50)), "column 1 .* Subtract its mean"),
        (table(1, 0), "20 rows or more"),
        (table(50, 0).drop(columns="dose"), r"shape \(rows, 5\)"),
        (table(50, 0).assign(dose="high"), "numbers"),
    ],
)
def test_bad_rows_are_named(rows, message):
    model = Generator((5,), max_value=None)
    model.compile()
    with pytest.raises(ValueError, match=message):
        model.fit(rows)


def test_an_autoencoder_still_needs_its_max_value():
    with pytest.raises(ValueError, match="`max_value`"):
        kmmd.models.Autoencoder((8, 8), max_value=None)


def drawn(rows):
    """What the quantiles of those rows make of normal scores."""
    layer = Quantiles(rows.shape[1])
    layer.adapt(rows.astype("float32"))
    return np.asarray(layer(np.random.default_rng(0).normal(size=(20_000, rows.shape[1]))))


def test_a_repeated_row_is_one_person():
    people = table(40, 0)[["income", "dose"]].to_numpy("float32")
    with pytest.warns(kmmd.MMDWarning, match="90% of the rows repeat"):
        assert not np.isin(drawn(np.repeat(people, 10, axis=0)), people).any()
    assert not np.isin(drawn(people[np.r_[:40, [0] * 8]]), people).any()


def test_a_column_of_few_rows_stays_continuous():
    assert len(np.unique(drawn(table(150, 0)[["income"]].to_numpy()))) > 5000


@pytest.mark.parametrize("holders", [17, 40, 300])
def test_an_amount_is_0_or_like_the_real_ones(holders):
    amounts = np.random.default_rng(0).uniform(40_000, 90_000, holders)
    made = drawn(np.outer(np.r_[amounts, np.zeros(2000 - holders)], [1, 2]))
    assert made[made > 0].min() > 40_000
    assert np.mean(made > 0) == pytest.approx(holders / 2000, abs=0.005)

import json
import math

import fakes
import keras
import numpy as np
import pytest
import tensorflow as tf
from helpers import shifted_groups
from networks import dense

import kmmd
from kmmd import tuning
from kmmd.cli.arguments import EXPERIMENTS
from kmmd.experiments import results, runner
from kmmd.experiments.autoencoder import search
from kmmd.support import files
from kmmd.tuning import identity
from kmmd.tuning.data import SearchRows
from kmmd.tuning.problem import Score, SearchProblem
from kmmd.tuning.trials import ALGORITHMS, optimise
from kmmd.tuning.your_model import _accuracy, resampled_variance


def bowl(calls, stop_at=None, data="a"):
    def evaluate(values, share):
        if len(calls) == stop_at:
            raise KeyboardInterrupt
        calls.append(values)
        if len(calls) == 2:
            raise FloatingPointError
        miss = math.log(values["weight"]) ** 2 + math.log(values["bandwidth"]) ** 2
        return Score(math.nan if len(calls) == 3 else -miss, share, miss)

    return SearchProblem(
        {"weight": (0.01, 100), "bandwidth": (0.1, 10)}, evaluate, {"data": data}, "t", "b"
    )


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_resumes_and_survives_failed_trials(algorithm, tmp_path):
    trials = 20 if algorithm == "hyperband" else 8
    whole, cut = [], []
    best = optimise(bowl(whole), tmp_path / "whole", trials, algorithm)
    with pytest.raises(KeyboardInterrupt):
        optimise(bowl(cut, stop_at=5), tmp_path / "cut", trials, algorithm)
    assert optimise(bowl(cut), tmp_path / "cut", trials, algorithm) == best
    assert cut == whole and len(whole) == trials and best.task == 1
    done = json.loads((tmp_path / "cut/search.json").read_text())["trials"]
    assert ["failure" in entry for entry in done[:4]] == [False, True, True, False]
    assert best.bias == min(e["bias"] for e in done if "bias" in e and e["share"] == 1)
    assert (tmp_path / "cut/trade_off.png").read_bytes()[:4] == b"\x89PNG"


def test_a_best_point_on_the_edge_stalls_nothing_and_is_told(tmp_path):
    slope = bowl([])._replace(
        evaluate=lambda v, _: Score(math.log(v["weight"] * v["bandwidth"]), 1, 1)
    )
    with pytest.warns(kmmd.MMDWarning, match="upper edge.*Widen"):
        optimise(slope, tmp_path, 9)
    done = json.loads((tmp_path / "search.json").read_text())["trials"]
    assert len({str(entry["values"]) for entry in done}) == 9


def test_a_failed_first_trial_and_other_seeds(tmp_path):
    def values(folder, trials, algorithm="bayesian", seed=0):
        def evaluate(values, share):
            failed = not (tmp_path / folder / "search.json").exists()
            return Score(math.nan if failed else -abs(math.log(values["weight"])), 1, 1)

        optimise(bowl([])._replace(evaluate=evaluate), tmp_path / folder, trials, algorithm, seed)
        return [
            str(e["values"])
            for e in json.loads((tmp_path / folder / "search.json").read_text())["trials"]
        ]

    values("cut", 5)
    assert values("cut", 6) == values("whole", 6)
    assert not set(values("a", 20, "random", 0)) & set(values("b", 20, "random", 2))


def test_the_digest_of_names_is_that_of_their_text():
    first, second = (np.array([f"site {i}" for i in range(9)], object) for _ in range(2))
    assert identity.digest(first) == identity.digest(second) != identity.digest(first[::-1])


@pytest.mark.parametrize(("control", "is_in_doubt"), [(0.72, True), (0.8, True), (0.6, False)])
def test_the_control_runs_once_and_is_shown(control, is_in_doubt, tmp_path, capsys):
    scores = [Score(control, control, 0.9, {"noise": 0.02})]  # a second call would find none
    problem = bowl([])._replace(evaluate=lambda *_: Score(0.73, 0.73, 0.6), control=scores.pop)
    for trials in (1, 2):
        best = optimise(problem, tmp_path, trials, "random")
        assert best.control == ({"weight": 0}, control, 0.9) and best.noise == 0.02
        printed = capsys.readouterr().out
        assert f"Control: weight 0: t {control}" in printed
        assert ("does not show that the penalty helps" in printed) == is_in_doubt
    assert json.loads((tmp_path / "best.json").read_text())["control"]["task"] == control


def test_the_noise_of_the_rows_is_the_spread_of_the_score_over_new_rows():
    def score(y, predictions):
        return -np.mean((y - predictions) ** 2)

    # The squares of standard normal errors have a variance of 2.
    errors = np.random.default_rng(0).normal(size=(20, 400))
    variances = [resampled_variance(score, y, np.zeros(400)) for y in errors]
    assert np.mean(variances) == pytest.approx(2 / 400, rel=0.15)


def test_reverse_validation_on_streams_returns_the_winner(tmp_path, caplog, monkeypatch):
    monkeypatch.setattr("kmmd.tuning.your_model.CONTROL_SEEDS", 2)
    x, _ = shifted_groups(400, groups=1)
    y, shifted = (x[:, 0] > np.median(x[:, 0])).astype("int32"), x + np.float32([0, 3, 0, 0, 0, 0])
    rows = tf.data.Dataset.from_tensor_slices
    train = kmmd.domain_batches(rows((x[:300], y[:300])), rows(shifted), steps=40, seed=0)

    def with_penalty(penalty):
        layers = [keras.Input((6,)), dense(8, "tanh", "h"), dense(2, "softmax", "out")]
        model = kmmd.attach(keras.Sequential(layers), "h", penalty)
        model.compile(keras.optimizers.Adam(0.03), "sparse_categorical_crossentropy")
        return model

    options = {"trials": 1, "epochs": 2, "estimator": "unbiased", "return_model": True}
    held = (x[300:], y[300:], np.zeros(100, int))
    best = tuning.search(with_penalty, train, held, output=tmp_path, objective="reverse", **options)
    assert best.task > 0.85 and best.penalty().estimator == "unbiased"
    tuned, default = best.penalty(), kmmd.MMDRegularization()
    assert (tuned.sparsity, tuned.standardize) == (default.sparsity, default.standardize)
    assert tuned.kernel == type(default.kernel)(scale=0.2 * best.values["bandwidth"])
    assert best.control.task > 0.8 and "retracing" not in caplog.text
    of_rows = math.sqrt(best.control.task * (1 - best.control.task) / 100)
    assert of_rows / 2 < best.noise < 0.1
    assert np.mean(np.argmax(kmmd.strip(best.model)(shifted), axis=1) == y) > 0.85


def test_one_column_is_read_as_a_logit_or_as_a_probability():
    logits, y = np.array([[-2.0], [-0.2], [0.2], [2.0]]), np.array([0, 0, 1, 1])
    assert _accuracy(y, logits) == _accuracy(y[:, None], 1 / (1 + np.exp(-logits))) == 1


def test_two_lambdas_are_two_scores():
    scores = [lambda y, p: np.mean(y == p), lambda y, p: np.mean(y == p), lambda y, p: -np.std(p)]
    first, same, other = map(identity.of_score, scores)
    assert first == same != other


def test_refuses_the_folder_of_another_search(tmp_path):
    optimise(bowl([]), tmp_path, 1)
    before = fakes.contents(tmp_path)
    with pytest.raises(ValueError, match="differs in: algorithm, data"):
        optimise(bowl([], data="b"), tmp_path, 2, "random")
    with files.reserved(tmp_path), pytest.raises(OSError, match="Another run"):
        optimise(bowl([]), tmp_path, 2)
    assert fakes.contents(tmp_path) == before


@pytest.mark.parametrize("name", EXPERIMENTS)
def test_each_experiment_writes_a_configuration(name, tmp_path):
    write, settings = {
        "yale": (fakes.write_faces, {"steps": 50}),
        "amazon": (fakes.write_reviews, {"epochs": 2}),
        "autoencoder": (fakes.write_digits, {"steps": 50, "weight": 10}),
        "generator": (fakes.write_digits, {"steps": 50, "batch_size": 50}),
    }[name]
    write(tmp_path / "data")
    arguments = ["tune", name, "--data", tmp_path / "data", "--trials", 1]
    arguments += ["--tasks", "dvd:books"] * (name == "amazon")
    assert fakes.command(tmp_path / "out", *arguments, **settings) == 0
    best = tmp_path / "out/best.json"
    expected = {**settings, **json.loads(best.read_text())["trial"]["values"]}
    config = runner.make_job(name, output=tmp_path, config=best).config
    assert {key: getattr(config, key) for key in expected} == expected


def test_a_model_is_scored_on_padded_batches_of_text_as_they_come():
    words = keras.Input((None,), dtype="string")
    numbers = keras.layers.Lambda(tf.strings.length, lambda shape: shape)(words)
    network = keras.Model(words, keras.ops.mean(keras.ops.cast(numbers, "float32"), axis=1))
    rows = tf.data.Dataset.range(1, 5).map(lambda n: ((tf.fill([n], "ab"), n % 2), n))
    held = SearchRows.of("validation", rows.padded_batch(2), with_labels=False)
    assert held.predicted_by(network, 128) == pytest.approx([1, 2, 1.5, 2])
    assert held.ids.tolist() == [1, 0, 1, 0] and held.labelled.all()


def test_a_search_of_the_second_release_keeps_its_settings_and_ranges(tmp_path, monkeypatch):
    trained = []
    scores = {"denoising_loss": 1.0, "plain_svm": 0.5, **dict.fromkeys(results.PROBES, 0.5)}
    monkeypatch.setattr(search, "train", lambda config, *_: trained.append(config))
    monkeypatch.setattr(search, "score", lambda *_, probed: scores)
    digits, record = fakes.write_digits(tmp_path / "digits"), tmp_path / "out/search.json"
    job = runner.make_job("autoencoder", output=record.parent, data=digits, methods="dae")
    runner.tune(job, 1, "random")
    earlier = json.loads(record.read_text())
    identity = earlier["identity"]
    identity["recipes"], identity["config"]["noise"] = 2, 0.3
    for name in ("scoring_noise", "dae_noise", "mmd_dae_noise"):
        del identity["config"][name]
    del identity["space"]["dae_noise"], earlier["trials"][0]["values"]["dae_noise"]
    record.write_text(json.dumps(earlier))

    runner.tune(job, 2, "random")
    first, second = json.loads(record.read_text())["trials"]
    assert first == earlier["trials"][0] and list(second["values"]) == ["dae_learning_rate"]
    assert trained[0].for_method("dae").noise != 0.3 == trained[1].for_method("dae").noise

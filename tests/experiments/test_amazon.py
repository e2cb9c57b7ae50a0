import json
import runpy
import types

import fakes
import numpy as np
import pytest
import tensorflow as tf
from helpers import ROOT
from scipy import linalg, sparse

from kmmd.experiments.amazon import baselines, recipes, run, search, tasks
from kmmd.experiments.amazon.methods import Evidence, Methods, pseudo_labels
from kmmd.experiments.datasets import reviews
from kmmd.support import migrations

TASK = ("books", "kitchen")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return fakes.write_reviews(tmp_path_factory.mktemp("amazon") / "processed_acl")


def test_the_control_keeps_its_own_settings_unless_they_are_given():
    paper = recipes.RECIPES["paper"]
    assert paper.for_method("plain").dropout == paper.plain_dropout != paper.dropout
    assert paper.with_settings(dropout=0.25).for_method("plain").dropout == 0.25
    assert paper.with_settings(dropout=0.25, plain_dropout=0.1).for_method("plain").dropout == 0.1
    released = migrations.without_added_settings("amazon", paper)
    assert released.for_method("plain").dropout == paper.dropout


@pytest.mark.parametrize("recipe", recipes.RECIPES)
def test_target_labels_change_no_weight(folder, recipe):
    data = reviews.load(folder, 50)
    shuffled, target = data.labels.copy(), data.domains == 3
    shuffled[target] = np.random.default_rng(0).permutation(shuffled[target])
    methods = Methods(recipes.RECIPES[recipe], len(data.vocabulary))

    def weights(labels):
        seen = tasks.evidence_for(data._replace(labels=labels), TASK, 0)[0]
        fitted = methods.fit("nn_mmd", seen, 0)
        found = fitted.model().get_weights()
        found += search.reverse_validation(methods, "nn_mmd", seen, fitted, 0).model().get_weights()
        return np.concatenate([w.ravel() for w in found])

    assert np.array_equal(weights(data.labels), weights(shuffled))
    assert not np.array_equal(weights(data.labels), weights(1 - data.labels))


def test_self_training_learns_the_words_of_the_target_alone():
    random = np.random.default_rng(0)
    labels = np.arange(400) % 2
    shared, own = np.eye(2)[labels], np.eye(2)[labels]
    topics = random.random((2, 400, 30)) < 0.3
    source = sparse.csr_matrix(np.c_[shared, 0 * own, topics[0]])
    shared[120:] = 0  # most target reviews have no word of sentiment that the source knows
    target = sparse.csr_matrix(np.c_[shared, own, topics[1]])
    seen = Evidence(source, labels, source, labels, target)
    guesses = pseudo_labels(seen, 4)
    assert np.mean(guesses == -1) == pytest.approx(0.1, abs=0.01)
    assert np.array_equal(guesses[guesses >= 0], labels[guesses >= 0])


def test_the_overall_deviation_is_between_splits():
    scores = {("a", 0): 0.6, ("b", 0): 0.8, ("a", 1): 0.7, ("b", 1): 0.9}
    runs = [{"task": task, "seed": seed, "accuracy": x} for (task, seed), x in scores.items()]
    found = run._summary(runs, types.SimpleNamespace(seeds=[0, 1]))
    assert [found["accuracy"], found["accuracy_sd"]] == pytest.approx([0.75, 0.1 / 2**0.5])
    assert found["tasks"]["b"]["accuracy"] == pytest.approx(0.85)


def test_tca_against_the_dense_eigenproblem():
    random = np.random.default_rng(0)
    source, target = random.random((30, 12)), random.random((20, 12)) + np.arange(12) / 9
    x, e = np.r_[source, target], np.repeat([1 / 30, -1 / 20], [30, 20])
    k = x @ x.T
    vectors = linalg.eigh(k @ (np.eye(50) - 1 / 50) @ k, k @ np.outer(e, e) @ k + 0.5 * np.eye(50))[
        1
    ]
    found = baselines.transfer_components(
        sparse.csr_matrix(source), sparse.csr_matrix(target), 0.5, 4
    )
    assert linalg.subspace_angles(x @ found, k @ vectors[:, -4:]).max() < 1e-3


def test_table_resume_and_export(folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    output = tmp_path / "saved_models/amazon"
    output.parent.mkdir()
    arguments = ["train", "amazon", "--data", folder, "--tasks", "Books:kitchen", "--seeds", 2]
    fit, calls = Methods.fit, []

    def fit_until_interrupted(self, method, seen, seed):
        calls.append((method, seed))
        if len(calls) == 10:
            raise KeyboardInterrupt
        return fit(self, method, seen, seed)

    monkeypatch.setattr(Methods, "fit", fit_until_interrupted)
    assert fakes.command(output, *arguments) == 130 and not (output / "metrics.json").exists()
    assert fakes.command(output, *arguments) == 0
    assert calls[10:] == [("nn_mmd_counts", 1), ("nn_mmd", 0), ("nn_mmd", 1)]

    methods = fakes.metrics(output)["methods"]
    assert tuple(methods) == recipes.METHODS["paper"]
    assert all(result["tasks"]["books:kitchen"]["accuracy"] > 0.8 for result in methods.values())
    # The same network without the penalty tells the two domains apart far better.
    assert methods["nn_mmd"]["linear_probe"] < methods["nn"]["linear_probe"] - 0.1
    data = reviews.load(folder, 50)
    rows = tasks.evidence_for(data, TASK, 0)[2]
    model = tf.saved_model.load(output / "nn_mmd/saved_model")
    served = model.serve(data.counts[rows].toarray())
    assert (
        np.mean(np.argmax(served, 1) == data.labels[rows])
        == methods["nn_mmd"]["runs"][0]["accuracy"]
    )
    assert json.loads((output / "nn_mmd/vocabulary.json").read_text()) == data.vocabulary

    positive = runpy.run_path(ROOT / "examples/score_review.py")["positive"]
    good, bad = "Positive1, positive2!", "Negative1 negative2"
    assert positive(output / "nn_mmd", good) > 0.5 > positive(output / "nn_mmd", bad)

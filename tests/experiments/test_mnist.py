"""The two MNIST trainers, on another set in the same format."""

import json
import types

import fakes
import numpy as np
import pytest
import tensorflow as tf
from scipy import special, stats

from kmmd.experiments import runner, training
from kmmd.experiments.autoencoder import methods as autoencoders
from kmmd.experiments.generator import methods, sample_quality
from kmmd.experiments.generator.recipes import Config


@pytest.fixture(scope="module")
def digits(tmp_path_factory):
    return fakes.write_digits(tmp_path_factory.mktemp("idx") / "digits")


def test_an_interrupted_autoencoder_resumes_to_the_same_figures(digits, tmp_path, monkeypatch):
    arguments = ["train", "autoencoder", "--data", digits, "--methods", "dae"]
    assert fakes.command(tmp_path / "whole", *arguments, steps=400, units=16) == 0
    rounds = []

    def interrupt_once(losses):
        rounds.append(losses)
        if len(rounds) == 2:
            raise KeyboardInterrupt

    monkeypatch.setattr(training, "checks", types.SimpleNamespace(has_not_diverged=interrupt_once))
    statuses = [fakes.command(tmp_path / "cut", *arguments, steps=400, units=16) for _ in range(2)]
    assert statuses == [130, 0] and rounds[2:] == [rounds[1]]  # only the second round is repeated
    whole, cut = (fakes.metrics(tmp_path / name)["methods"] for name in ("whole", "cut"))
    assert whole == cut and cut["dae"]["denoising_loss"] < 30
    assert not (tmp_path / "cut/checkpoints").exists()
    served = tf.saved_model.load(tmp_path / "cut/dae/saved_model")
    assert served.features(np.zeros((2, 8, 8), "float32")).shape == (2, 16)


def noises(config):
    models = [autoencoders.build(config, name, (2, 2), 0) for name in ("dae", "mmd", "mmd_dae")]
    return [model.noise for model in models]


def test_each_model_trains_at_its_own_noise_and_is_scored_at_the_shared_one(tmp_path):
    paper = runner.make_job("autoencoder", output=tmp_path).config
    own = paper.with_settings(noise=0.2, dae_noise=0.1, mmd_dae_noise=0.4, units=3)
    assert noises(own) == [0.1, 0.2, 0.4] and own.scoring_noise == 0.3
    assert noises(own.with_settings(noise=0.6)) == [0.6] * 3

    images = np.random.default_rng(0).integers(1, 256, (90, 2, 2), "uint8")
    assert np.mean(autoencoders.noisy_copy(images, 0.75) == 0) == pytest.approx(0.75, abs=0.05)
    model = autoencoders.build(own, "mmd", (2, 2), 0)
    found = autoencoders.score(model, images, 0.0, probed=0)
    assert found["denoising_loss"] == model.denoising_loss(images, images)
    assert found["plain_svm"] == 0.5


def test_a_run_from_before_the_models_had_their_own_noise_keeps_its_one(tmp_path):
    earlier = {"experiment": "autoencoder", "versions": {}, "config": {"noise": 0.45}}
    (tmp_path / "metrics.json").write_text(json.dumps(earlier))
    config = runner.make_job(
        "autoencoder", output=tmp_path, config=tmp_path / "metrics.json"
    ).config
    assert noises(config) == [0.45] * 3 and config.scoring_noise == 0.3


def test_the_plain_svm_reads_a_shift_but_does_not_rescale_a_faint_one():
    clean, noisy = np.random.default_rng(0).normal(size=(2, 3000, 2))
    noisy[:, 0] += 2
    assert autoencoders.plain_svm(clean, noisy) == pytest.approx(stats.norm.cdf(1), abs=0.015)
    assert autoencoders.plain_svm(clean * [1e-4, 1], noisy * [1e-4, 1]) < 0.53


def test_the_generator_nears_the_data(digits, tmp_path):
    settings = {"steps": 400, "code_steps": 1400, "batch_size": 100, "code_hidden": [32]}
    arguments = ["train", "generator", "--data", digits, "--recipe", "best"]
    assert fakes.command(tmp_path / "out", *arguments, **settings) == 0
    found = fakes.metrics(tmp_path / "out")["methods"]["mmd"]
    assert found["held_out_mmd"] < 0.08 and found["copied"] < 0.01
    draws = np.zeros((2, 16), "float32")
    served = tf.saved_model.load(tmp_path / "out/mmd/saved_model")
    assert served.serve(draws).shape == (2, 8, 8)


@pytest.mark.parametrize("code_units", [0, 3])
def test_sharpness_multiplies_the_logits_once(code_units, tmp_path):
    images = np.random.default_rng(0).integers(0, 256, (20, 4, 4), "uint8")
    config = Config(steps=2, batch_size=10, code_units=code_units, code_hidden=(), code_steps=2)
    autoencoder = methods.train_autoencoder(config, images, 0)

    def logits(sharpness):
        own = config.with_settings(sharpness=sharpness)
        model = methods.train(own, images, autoencoder, 0, tmp_path / "checkpoint")
        return special.logit(model.generate(5, 0))

    sharp, resumed = logits(2.0), logits(1.0)
    np.testing.assert_allclose(sharp, 2 * resumed, atol=1e-4)


def test_parzen_against_scipy():
    samples, images = np.random.default_rng(0).random((2, 20, 3))
    densities = [stats.multivariate_normal(s, 0.2**2).pdf(images) for s in samples]
    expected = np.log(np.mean(densities, axis=0)).mean()
    assert sample_quality.parzen(samples, images, [0.2])[0] == pytest.approx(expected)


def test_copying_shows():
    train, unseen, new = np.random.default_rng(0).random((3, 300, 30))
    copier = sample_quality.copying(train + 0.05 * new, train, unseen)
    honest = sample_quality.copying(new, train, unseen)
    assert copier["copied"] == copier["nearer_to_training"] == 1
    assert honest["copied"] == 0 and 0.4 < honest["nearer_to_training"] < 0.6

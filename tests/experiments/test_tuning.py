import json
import math

import fakes
import pytest

from kmmd import tuning
from kmmd.cli.arguments import EXPERIMENTS
from kmmd.experiments import runner
from kmmd.support import files
from kmmd.tuning.problem import Problem, Score


def bowl(calls, stop_at=None, data="a"):
    def evaluate(values, share):
        if len(calls) == stop_at:
            raise KeyboardInterrupt
        calls.append(values)
        if len(calls) == 2:
            raise FloatingPointError
        miss = math.log(values["weight"]) ** 2 + math.log(values["bandwidth"]) ** 2
        return Score(math.nan if len(calls) == 3 else -miss, share, miss)

    return Problem(
        {"weight": (0.01, 100), "bandwidth": (0.1, 10)}, evaluate, {"data": data}, "t", "b"
    )


@pytest.mark.parametrize("algorithm", tuning.ALGORITHMS)
def test_resumes_and_survives_failed_trials(algorithm, tmp_path):
    trials = 20 if algorithm == "hyperband" else 8
    whole, cut = [], []
    best = tuning.optimise(bowl(whole), tmp_path / "whole", trials, algorithm)
    with pytest.raises(KeyboardInterrupt):
        tuning.optimise(bowl(cut, stop_at=5), tmp_path / "cut", trials, algorithm)
    assert tuning.optimise(bowl(cut), tmp_path / "cut", trials, algorithm) == best
    assert cut == whole and len(whole) == trials and best.task == 1
    done = json.loads((tmp_path / "cut/search.json").read_text())["trials"]
    assert ["failure" in entry for entry in done[:4]] == [False, True, True, False]
    assert best.bias == min(e["bias"] for e in done if "bias" in e and e["share"] == 1)
    assert (tmp_path / "cut/trade_off.png").read_bytes()[:4] == b"\x89PNG"


def test_refuses_the_folder_of_another_search(tmp_path):
    tuning.optimise(bowl([]), tmp_path, 1)
    before = fakes.contents(tmp_path)
    with pytest.raises(ValueError, match="differs in: algorithm, data"):
        tuning.optimise(bowl([], data="b"), tmp_path, 2, "random")
    with files.reserved(tmp_path), pytest.raises(OSError, match="Another run"):
        tuning.optimise(bowl([]), tmp_path, 2)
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

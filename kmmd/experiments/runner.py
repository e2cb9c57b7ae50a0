"""From a command's options to a finished output folder."""

import contextlib
import dataclasses
import importlib
import shutil
import time
from importlib import metadata
from pathlib import Path
from typing import Any

from kmmd.backend import backend
from kmmd.evidence.report import pages
from kmmd.experiments import recipes
from kmmd.experiments.job import Experiment, Job, Outcome
from kmmd.support import checks, files, migrations
from kmmd.support.outputs import OutputFiles
from kmmd.support.version import FORMAT, __version__
from kmmd.tuning.problem import Best
from kmmd.tuning.trials import optimise, read_record


def experiment(name: str) -> Experiment:
    return importlib.import_module(f"kmmd.experiments.{name}").EXPERIMENT


def make_job(
    name: str,
    *,
    output: Path,
    data: Path | None = None,
    recipe: str | None = None,
    config: Path | None = None,
    methods: str | None = None,
    seed: int = 0,
    seeds: int = 1,
    probed_seeds: int | None = None,
    protocol: str = "clean",
    **options: Any,
) -> Job[Any]:
    """`options` are the flags that this experiment alone has."""
    definition = experiment(name)
    made_for, given, from_run = recipes.read_config(config, name) if config else recipes.Overrides()
    if recipe and made_for and recipe != made_for:
        raise ValueError(f"{config} was made for --recipe {made_for}, not {recipe}.")
    recipe = checks.choice("recipe", recipe or made_for or "paper", definition.recipes)
    base = definition.recipes[recipe]
    if data is None:
        base = base.with_settings(**definition.without_data.get(recipe, {}))
    if from_run:
        base = migrations.without_added_settings(name, base)
    try:
        chosen = base.with_settings(**given)
    except ValueError as error:
        raise ValueError(f"{config}: {error}") from None
    names = definition.methods[recipe]
    if methods is not None:
        known = dict.fromkeys(m for group in definition.methods.values() for m in group)
        asked = {checks.choice("--methods", m, known) for m in methods.strip(", ").split(",")}
        names = [method for method in known if method in asked]
    runs = range(seed, seed + seeds)
    own = definition.options(**options)
    return Job(name, recipe, chosen, names, runs, output, own, data, protocol, given, probed_seeds)


def tune(job: Job[Any], trials: int, algorithm: str) -> Best:
    """The search for one method of an experiment."""
    config, version = vars(job.config), {"recipes": migrations.RECIPES_VERSION}
    record, space = job.output / "search.json", None
    earlier = read_record(record)["identity"] if record.exists() else {}
    if migrations.began_on_older_recipe(earlier, job.name, job.recipe, job.given):
        print(f"{job.output} was begun with an earlier recipe, and keeps its settings and ranges.")
        config, version = earlier["config"], {k: v for k, v in earlier.items() if k == "recipes"}
        base, space = migrations.without_added_settings(job.name, job.config), earlier["space"]
        job = dataclasses.replace(job, config=base.with_settings(**config))
    problem = experiment(job.name).search(job)
    header = {"experiment": job.name, "recipe": job.recipe, "config": config}
    settings = {"method": job.methods, "seeds": list(job.seeds), "protocol": job.protocol}
    problem = problem._replace(
        space=space or problem.space,
        identity={**problem.identity, **header, **settings, **version},
    )
    return optimise(problem, job.output, trials, algorithm, job.seeds[0], header)


def _how_chosen(job: Job[Any]) -> str:
    definition = experiment(job.name)
    text, recipe = definition.chosen[job.recipe], definition.recipes[job.recipe]
    if changed := [
        name for name in job.given if getattr(job.config, name) != getattr(recipe, name)
    ]:
        text += f" That does not hold for {', '.join(changed)}, which came from --config."
    return text


def train(job: Job[Any], *, overwrite: bool = False) -> Outcome:
    """Run an experiment. The output folder's results change only once all of it has worked."""
    start = time.monotonic()
    own = ("model.keras", "saved_model", "audit.html")
    written = ["metrics.json", "report.html", *(f"{m}/{name}" for m in job.methods for name in own)]
    outputs = OutputFiles("train", [job.output / name for name in written], overwrite)
    outputs.check()
    outdated = ("SYNTHETIC.txt", "audit.html")
    with files.reserved(job.output), outputs.writing(job.output, outdated) as folder:
        outcome = experiment(job.name).run(job, folder)
        packages = ("tensorflow", "keras", "numpy", "scikit-learn")
        versions = {"kmmd": __version__, **{name: metadata.version(name) for name in packages}}
        metrics = {
            "format": FORMAT,
            "experiment": job.name,
            "recipe": job.recipe,
            "protocol": job.protocol,
            "seeds": list(job.seeds),
            "data": outcome.data,
            "config": vars(job.config),
            "settings_chosen": _how_chosen(job),
            "versions": {**versions, "backend": backend.name},
            "warnings": list(outcome.warnings),
            "seconds": round(time.monotonic() - start),
            "methods": outcome.methods,
        }
        files.write_json(folder / "metrics.json", metrics)
        rows = [["recipe", job.recipe], ["seeds", ", ".join(map(str, job.seeds))]]
        rows += [[name, value] for name, value in vars(job.config).items()]
        sections = [
            pages.Section("Results", "", [outcome.table]),
            *outcome.sections,
            pages.Section("Settings", _how_chosen(job), [pages.Table(["Setting", "Value"], rows)]),
        ]
        page = pages.render(outcome.title, outcome.lead, outcome.warnings, sections)
        (folder / "report.html").write_text(page, "utf-8")
    if outcome.checkpoints:
        shutil.rmtree(outcome.checkpoints, ignore_errors=True)
        with contextlib.suppress(OSError):  # it may hold another run's checkpoints
            outcome.checkpoints.parent.rmdir()
    return outcome

"""From a command's options to a finished output folder."""

import contextlib
import importlib
import shutil
import time
from importlib import metadata
from pathlib import Path
from typing import Any

from kmmd import tuning
from kmmd.backend import backend
from kmmd.experiments import recipes
from kmmd.experiments.job import Experiment, Job, Outcome
from kmmd.report import pages
from kmmd.support import checks, files
from kmmd.support.version import FORMAT, __version__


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
    protocol: str = "clean",
    **options: Any,
) -> Job[Any]:
    """`options` are the flags that this experiment alone has."""
    found = experiment(name)
    made_for, changes = recipes.read_config(config, name) if config else (None, {})
    if recipe and made_for and recipe != made_for:
        raise ValueError(f"{config} was made for --recipe {made_for}, not {recipe}.")
    recipe = checks.choice("recipe", recipe or made_for or "paper", found.recipes)
    if data is None:
        changes = {**found.without_data.get(recipe, {}), **changes}
    try:
        chosen = found.recipes[recipe].with_settings(**changes)
    except ValueError as error:
        raise ValueError(f"{config}: {error}") from None
    names = found.methods[recipe]
    if methods is not None:
        known = dict.fromkeys(m for group in found.methods.values() for m in group)
        asked = {checks.choice("--methods", m, known) for m in methods.strip(", ").split(",")}
        names = [method for method in known if method in asked]
    runs = range(seed, seed + seeds)
    return Job(name, recipe, chosen, names, runs, output, found.options(**options), data, protocol)


def tune(job: Job[Any], trials: int, algorithm: str) -> tuning.Best:
    """The search for one method of an experiment."""
    problem = experiment(job.name).search(job)
    header = {"experiment": job.name, "recipe": job.recipe, "config": vars(job.config)}
    settings = {"method": job.methods, "seeds": list(job.seeds), "protocol": job.protocol}
    problem = problem._replace(identity={**problem.identity, **header, **settings})
    return tuning.optimise(problem, job.output, trials, algorithm, job.seeds[0], header)


def train(job: Job[Any]) -> Outcome:
    """Run an experiment. The output folder's results change only once all of it has worked."""
    start = time.monotonic()
    own = ("model.keras", "saved_model", "audit.html")
    written = ["metrics.json", "report.html", *(f"{m}/{name}" for m in job.methods for name in own)]
    files.require_ours(job.output, written, "experiment")
    with files.reserved(job.output), files.staging(job.output) as folder:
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
            pages.Section("Settings", "", [pages.Table(["Setting", "Value"], rows)]),
        ]
        page = pages.render(outcome.title, outcome.lead, outcome.warnings, sections)
        (folder / "report.html").write_text(page, "utf-8")
        files.swap(sorted(folder.iterdir()), job.output, ("SYNTHETIC.txt", "audit.html"))
        if outcome.checkpoints:
            shutil.rmtree(outcome.checkpoints, ignore_errors=True)
            with contextlib.suppress(OSError):  # it may hold another run's checkpoints
                outcome.checkpoints.parent.rmdir()
    return outcome

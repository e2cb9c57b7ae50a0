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
from kmmd.experiments.job import Job, Outcome
from kmmd.support import checks, files, migrations
from kmmd.support.outputs import OutputFiles
from kmmd.support.version import FORMAT, __version__
from kmmd.tuning.problem import Best
from kmmd.tuning.trials import optimise, read_record


def _module(experiment: str, part: str) -> Any:
    return importlib.import_module(f"kmmd.experiments.{experiment}.{part}")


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
    **options: Any,
) -> Job:
    """`options` are the flags that only some experiments have, which go to `Job` as they are."""
    definition = _module(name, "recipes")
    made_for, given, from_run = recipes.read_config(config, name) if config else recipes.Overrides()
    if recipe and made_for and recipe != made_for:
        raise ValueError(f"{config} was made for --recipe {made_for}, not {recipe}.")
    recipe = checks.choice("recipe", recipe or made_for or "paper", definition.RECIPES)
    base = definition.RECIPES[recipe]
    if data is None:
        base = base.with_settings(**getattr(definition, "WITHOUT_DATA", {}).get(recipe, {}))
    if from_run:
        base = migrations.without_added_settings(name, base)
    try:
        chosen = base.with_settings(**given)
    except ValueError as error:
        raise ValueError(f"{config}: {error}") from None
    names = definition.METHODS[recipe]
    if methods is not None:
        known = dict.fromkeys(m for group in definition.METHODS.values() for m in group)
        asked = {checks.choice("--methods", m, known) for m in methods.strip(", ").split(",")}
        names = [method for method in known if method in asked]
    runs = range(seed, seed + seeds)
    return Job(name, recipe, chosen, names, runs, output, data, given=given, **options)


def tune(job: Job, trials: int, algorithm: str) -> Best:
    """The search for one method of an experiment."""
    config, version = vars(job.config), {"recipes": migrations.RECIPES_VERSION}
    record, space = job.output / "search.json", None
    earlier = read_record(record)["identity"] if record.exists() else {}
    if migrations.began_on_older_recipe(earlier, job.name, job.recipe, job.given):
        print(f"{job.output} was begun with an earlier recipe, and keeps its settings and ranges.")
        config, version = earlier["config"], {k: v for k, v in earlier.items() if k == "recipes"}
        base, space = migrations.without_added_settings(job.name, job.config), earlier["space"]
        job = dataclasses.replace(job, config=base.with_settings(**config))
    problem = _module(job.name, "search").search(job)
    header = {"experiment": job.name, "recipe": job.recipe, "config": config}
    settings = {"method": job.methods, "seeds": list(job.seeds), "protocol": job.protocol}
    problem = problem._replace(
        space=space or problem.space,
        identity={**problem.identity, **header, **settings, **version},
    )
    return optimise(problem, job.output, trials, algorithm, job.seeds[0], header)


def _how_chosen(job: Job) -> str:
    definition = _module(job.name, "recipes")
    text, recipe = definition.CHOSEN[job.recipe], definition.RECIPES[job.recipe]
    if changed := [
        name for name in job.given if getattr(job.config, name) != getattr(recipe, name)
    ]:
        text += f" That does not hold for {', '.join(changed)}, which came from --config."
    return text


def train(job: Job, *, overwrite: bool = False) -> Outcome:
    """Run an experiment. The output folder's results change only once all of it has worked."""
    start = time.monotonic()
    own = ("model.keras", "saved_model", "audit.html")
    written = ["metrics.json", "report.html", *(f"{m}/{name}" for m in job.methods for name in own)]
    outputs = OutputFiles("train", [job.output / name for name in written], overwrite)
    outputs.check()
    outdated = ("SYNTHETIC.txt", "audit.html")
    with files.reserved(job.output), outputs.writing(job.output, outdated) as folder:
        outcome = _module(job.name, "run").run(job, folder)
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

"""From a command's options to a finished output folder."""

import contextlib
import importlib
import shutil
import time
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path
from types import ModuleType
from typing import Any

import filelock

from kmmd import backend, checks, files
from kmmd.evidence import report
from kmmd.experiments import settings
from kmmd.experiments.job import Job, Outcome
from kmmd.version import __version__


def experiment(name: str) -> ModuleType:
    return importlib.import_module(f"kmmd.experiments.{name}")


def make_job(
    name: str,
    *,
    output: Path,
    recipe: str | None = None,
    config: Path | None = None,
    methods: str | None = None,
    seed: int = 0,
    seeds: int = 1,
    **options: Any,
) -> Job:
    module = experiment(name)
    made_for, changes = settings.read_config(config, name) if config else (None, {})
    if recipe and made_for and recipe != made_for:
        raise ValueError(f"{config} was made for --recipe {made_for}, not {recipe}.")
    recipe = checks.choice("recipe", recipe or made_for or "paper", module.RECIPES)
    if options.get("data") is None:
        changes = getattr(module, "WITHOUT_DATA", {}).get(recipe, {}) | changes
    try:
        chosen = module.RECIPES[recipe].but(**changes)
    except ValueError as error:
        raise ValueError(f"{config}: {error}") from None
    names = module.METHODS[recipe]
    if methods is not None:
        known = dict.fromkeys(m for group in module.METHODS.values() for m in group)
        asked = {checks.choice("--methods", m, known) for m in methods.strip(", ").split(",")}
        names = [method for method in known if method in asked]
    return Job(name, recipe, chosen, names, range(seed, seed + seeds), output, **options)


@contextlib.contextmanager
def reserved(folder: Path) -> Iterator[None]:
    """Keep other runs out of a folder, and clear away what a killed one left."""
    if folder.is_file():
        raise NotADirectoryError(f"The output {folder} is a file, not a folder.")
    folder.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(folder / ".lock", timeout=0)
    try:
        lock.acquire()
    except filelock.Timeout:
        raise OSError(f"Another run is writing to {folder}. Wait, or use another folder.") from None
    try:
        for leftover in folder.glob(".partial-*"):
            shutil.rmtree(leftover)
        yield
    finally:
        lock.release()


def train(job: Job) -> Outcome:
    """Run an experiment. The output folder's results change only once all of it has worked."""
    start = time.monotonic()
    with reserved(job.output), files.staging(job.output) as folder:
        outcome: Outcome = experiment(job.name).run(job, folder)
        packages = ("tensorflow", "keras", "numpy", "scikit-learn")
        versions = {"kmmd": __version__, **{name: metadata.version(name) for name in packages}}
        metrics = {
            "format": settings.FORMAT,
            "experiment": job.name,
            "recipe": job.recipe,
            "protocol": job.protocol,
            "seeds": list(job.seeds),
            "data": outcome.data,
            "config": vars(job.config),
            "versions": {**versions, "backend": backend.NAME},
            "warnings": list(outcome.warnings),
            "seconds": round(time.monotonic() - start),
            "methods": outcome.methods,
        }
        files.write_json(folder / "metrics.json", metrics)
        rows = [["recipe", job.recipe], ["seeds", ", ".join(map(str, job.seeds))]]
        rows += [[name, value] for name, value in vars(job.config).items()]
        sections = [
            report.Section("Results", "", [outcome.table]),
            *outcome.sections,
            report.Section("Settings", "", [report.Table(["Setting", "Value"], rows)]),
        ]
        page = report.render(outcome.title, outcome.lead, outcome.warnings, sections)
        (folder / "report.html").write_text(page, "utf-8")
        files.swap(sorted(folder.iterdir()), job.output)
        if outcome.spent:
            shutil.rmtree(outcome.spent, ignore_errors=True)
            with contextlib.suppress(OSError):  # it may hold another run's checkpoints
                outcome.spent.parent.rmdir()
    return outcome

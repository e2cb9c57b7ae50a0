"""What each command does. Each imports what it needs, and returns the exit status."""

import importlib
from collections.abc import Callable
from typing import Any


def _train(overwrite: bool, **options: Any) -> int:
    from kmmd.evidence.report import pages
    from kmmd.experiments import runner

    job = runner.make_job(**options)
    outcome = runner.train(job, overwrite=overwrite)
    print(f"\n{outcome.title}\n{pages.as_text(outcome.table)}")
    for warning in outcome.warnings:
        print(f"Note: {warning}")
    print(f"Wrote {job.output / 'report.html'}, with metrics.json and the models beside it.")
    return 0


def _tune(trials: int, algorithm: str, **options: Any) -> int:
    from kmmd.experiments import runner

    job = runner.make_job(**options)
    if len(job.methods) > 1:
        raise ValueError(f"--method takes one name. Received: {options['methods']}")
    runner.tune(job, trials, algorithm)
    print(f"Wrote {job.output / 'best.json'}, for --config, and trade_off.png beside it.")
    return 0


def _in_module(name: str) -> Callable[..., int]:
    def run(decimal: str | None, date_format: str | None, **options: Any) -> int:
        from kmmd.frames.conversion import Hints

        command = importlib.import_module(f"kmmd.cli.{name}")
        return command.run(**options, hints=Hints(decimal, date_format))

    return run


COMMANDS: dict[str, Callable[..., int]] = {
    "train": _train,
    "tune": _tune,
    **{name: _in_module(name) for name in ("adapt", "audit", "check", "erase", "hide", "predict")},
}

"""What each command does. Each imports what it needs, and returns the exit status."""

from collections.abc import Callable
from pathlib import Path
from typing import Any


def _train(**options: Any) -> int:
    from kmmd.experiments import runner
    from kmmd.report import pages

    job = runner.make_job(**options)
    outcome = runner.train(job)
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


def _audit(
    file: Path, output: Path | None, max_probe: float | None, max_rows: int, seed: int, **keys: Any
) -> int:
    from kmmd.evidence import auditing, npz

    page = output or file.with_suffix(".audit.html")
    if page.is_dir() or page.resolve() == file.resolve():
        raise ValueError(f"--output must name a file for the page. Received: {page}")
    result = auditing.audit(**npz.read(file, keys), seed=seed, max_rows=max_rows)
    result.to_html(page)
    print(f"{result}\nWrote {page}.")
    if max_probe is None:
        return 0
    failed = result.collapsed or max(result.linear_probe, result.rbf_probe) > max_probe
    print(f"{'Failed' if failed else 'Passed'} --max-probe {max_probe:g}.")
    return int(failed)


COMMANDS: dict[str, Callable[..., int]] = {"train": _train, "tune": _tune, "audit": _audit}

"""`kmmd erase`."""

import time
from pathlib import Path

from kmmd.erasing import saving
from kmmd.erasing.candidates import group_ids
from kmmd.erasing.erasure import as_finite_matrix, numeric_schema
from kmmd.erasing.estimator import Eraser, check_groups
from kmmd.evidence import gauge, nuisances, splitting, verdict
from kmmd.evidence.rows import Rows
from kmmd.frames.conversion import Hints
from kmmd.frames.reading import TableFile, split_names
from kmmd.report.erasure import ErasureReport, Measured
from kmmd.support import files
from kmmd.support.version import FORMAT, __version__
from kmmd.support.warning import recorded

#: These rows are set aside before anything else is done.
TEST_SHARE, MOST_TEST_ROWS = 0.2, 5000
LEAST_ROWS = 100


def run(
    file: Path,
    hide: str | None,
    continuous: str | None,
    ignore: str | None,
    units: str | None,
    width: int | None,
    max_leak: float,
    output: Path,
    seed: int,
    hints: Hints,
) -> int:
    start = time.monotonic()
    results = saving.results(output)
    results.check()
    flags = (hide, continuous, ignore, units)
    source = TableFile(file, [name for flag in flags for name in split_names(flag)], hints)
    cut, ignored = source.find_all(continuous), source.find_all(ignore)
    hidden = list(dict.fromkeys(source.find_all(hide) + cut))
    unit = source.find(units) if units else None
    if not hidden:
        raise ValueError("--hide must name at least one column.")
    if both := [name for name in hidden if name in ignored]:
        raise ValueError(f"The column {both[0]!r} cannot be both hidden and ignored.")
    roles = list(dict.fromkeys([*hidden, unit] if unit else hidden))
    if not (features := source.others([*roles, *ignored])):
        raise ValueError(f"{file} has no column beside those that the flags name.")

    with recorded() as warnings:
        table = source.read([*features, *roles], roles)
        if len(table) < LEAST_ROWS:
            raise ValueError(
                f"{file} has {len(table)} rows, too few to judge a leak. Give {LEAST_ROWS} or more."
            )
        matrix = as_finite_matrix(numeric_schema(table[features]), table)
        groups = {n: table[n] if n in cut else nuisances.as_names(table[n]) for n in hidden}
        judged = Rows.read(groups, len(table), cut, units=table[unit] if unit else None)
        check_groups(judged)
        judged = judged.with_copies(matrix)
        train, test = splitting.split(judged, min(TEST_SHARE, MOST_TEST_ROWS / len(table)), seed)
        held, rows = judged.take(test), matrix[test]

        with files.reserved(output), results.writing() as scratch:
            eraser = Eraser(
                hidden, max_leak, continuous=cut, units=width, random_state=seed, verbose=True
            )
            eraser.fit(table[features + hidden].iloc[train], units=judged.take(train).units)
            code = eraser.transform(rows)
            after = Measured(code, gauge.measure(code, held, gauge.THOROUGH))
            report = ErasureReport(
                groups=held.named,
                before=Measured(rows, gauge.measure(rows, held, gauge.THOROUGH)),
                after=after,
                kept=eraser.erasure_.autoencoder.kept(rows, group_ids(held)),
                max_leak=max_leak,
                verdict=_verdict(eraser, verdict.judge(after.leak, max_leak, len(test))),
                trials=eraser.trials_,
                warnings=warnings,
            )
            folder = scratch[0].parent
            saving.write(folder, eraser.erasure_)
            (folder / "report.html").write_text(report.page(), "utf-8")
            about = {
                "rows": {"training": len(train), "test": len(test)},
                "seed": seed,
                "seconds": round(time.monotonic() - start),
            }
            files.write_json(folder / "metrics.json", _metrics(eraser, report) | about)
    print(f"\n{report.summary()}")
    print(f"Wrote {output / 'report.html'}, with metrics.json and the eraser beside it.")
    return int(not report.verdict.passes)


def _verdict(eraser: Eraser, on_test: verdict.Verdict) -> verdict.Verdict:
    """That of the validation rows, unless the test rows refute it."""
    if on_test.outcome == "missed":
        return on_test._replace(reason=f"On the test rows: {on_test.reason}")
    reason = f"On the validation rows: {eraser.reason_}"
    return verdict.Verdict(eraser.verdict_, reason, eraser.target_met_)


def _metrics(eraser: Eraser, report: ErasureReport) -> dict[str, object]:
    leak = report.after.leak
    return {
        "format": FORMAT,
        "verdict": report.verdict.outcome,
        "reason": report.verdict.reason,
        "target_met": report.verdict.passes,
        "max_leak": report.max_leak,
        "leak": leak.value,
        "leak_interval": [leak.low, leak.high],
        "plain_leak": report.before.leak.value,
        "validation_leak": eraser.leak_,
        "kept": report.kept,
        "units": eraser.units_,
        "trials": report.trials.to_dict("records"),
        "hidden": eraser.hidden_,
        "warnings": list(report.warnings),
        "version": __version__,
    }

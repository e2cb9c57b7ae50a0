"""Where the classes in a released estimator's pickle are now."""

import importlib
import sys
import types

from kmmd.evidence import rates
from kmmd.evidence.audit import columns, distances, probes, result
from kmmd.frames.schema import Column
from kmmd.tables.examples import Examples

MOVED = {
    ("kmmd.tables.columns", "Column"): Column,
    ("kmmd.tables.training", "Rows"): Examples,
    # These are in it once its `audit_` has been read.
    ("kmmd.evidence.findings", "Audit"): result.Audit,
    ("kmmd.evidence.columns", "ColumnLeak"): columns.ColumnLeak,
    ("kmmd.evidence.distances", "Witness"): distances.Witness,
    ("kmmd.evidence.probes", "Probes"): probes.Probes,
    ("kmmd.evidence.probes", "Probe"): rates.Probe,
}


def register() -> None:
    """Let pickle find each class under its old name."""
    for (module, name), moved in MOVED.items():
        try:
            home = importlib.import_module(module)
        except ModuleNotFoundError:
            home = sys.modules[module] = types.ModuleType(module)
        setattr(home, name, moved)

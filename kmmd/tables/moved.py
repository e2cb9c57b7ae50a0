"""Where the classes in a released estimator's pickle are now."""

import importlib
import sys
import types

from kmmd.frames.schema import Column
from kmmd.tables.training import Examples

MOVED = {
    ("kmmd.tables.columns", "Column"): Column,
    ("kmmd.tables.training", "Rows"): Examples,
}


def register() -> None:
    """Let pickle find each class under its old name."""
    for (module, name), moved in MOVED.items():
        try:
            home = importlib.import_module(module)
        except ModuleNotFoundError:
            home = sys.modules[module] = types.ModuleType(module)
        setattr(home, name, moved)

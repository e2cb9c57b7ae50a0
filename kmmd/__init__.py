"""Maximum mean discrepancy for Keras: make features blind to a nuisance, and show that they are."""

import importlib
import os
import sys
from types import ModuleType

from kmmd.version import __version__

# Importing Keras takes seconds. Users need it here, so that their `.keras` files load after
# `import kmmd`; the command imports what it needs itself, so that its `--help` answers at once.
_program = os.path.splitext(os.path.basename(sys.argv[0]))[0] if sys.argv else ""
if _program != "kmmd" and not (_program == "-m" and sys.orig_argv[-len(sys.argv)] == "kmmd"):
    from kmmd import callbacks, estimators, kernels, metrics, models, workers
    from kmmd.batches import balanced_batches
    from kmmd.engine.health import MMDWarning
    from kmmd.estimators import group_mmd, mmd
    from kmmd.evidence.auditing import audit
    from kmmd.evidence.two_sample import two_sample_test
    from kmmd.layers import MMDRegularization
    from kmmd.losses import MMDLoss
    from kmmd.model import GlobalBatch, Model, attach
    from kmmd.serving import export, feature_model, strip

__all__ = [
    "GlobalBatch",
    "MMDLoss",
    "MMDRegularization",
    "MMDWarning",
    "Model",
    "__version__",
    "attach",
    "audit",
    "balanced_batches",
    "callbacks",
    "estimators",
    "export",
    "feature_model",
    "group_mmd",
    "kernels",
    "metrics",
    "mmd",
    "models",
    "strip",
    "two_sample_test",
    "workers",
]


def __getattr__(name: str) -> ModuleType:
    if name == "tuning":  # it loads keras-tuner
        return importlib.import_module("kmmd.tuning")
    raise AttributeError(f"module 'kmmd' has no attribute {name!r}")

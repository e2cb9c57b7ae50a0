"""Maximum mean discrepancy for Keras: make features blind to a nuisance, and show that they are."""

import pkgutil
import sys
from typing import TYPE_CHECKING, Any

if sys.argv[:1] == ["-m"] and sys.orig_argv[-len(sys.argv)] == "kmmd":  # python -m kmmd
    pkgutil.resolve_name("kmmd_launcher:load_tensorflow_quietly")()

from kmmd import backend  # noqa: F401 (first, since it refuses a backend before Keras loads one)

# isort: split
from kmmd import (
    callbacks,
    estimators,
    kernels,
    layers,
    losses,
    metrics,
    migrations,
    models,
    workers,
)
from kmmd.editing.attaching import attach
from kmmd.editing.exporting import export
from kmmd.editing.feature_models import feature_model
from kmmd.editing.model import Model
from kmmd.editing.stripping import strip
from kmmd.estimators import group_mmd, hsic, joint_mmd, mmd
from kmmd.hiding import cells as _cells  # noqa: F401 (so that Keras finds these layers)
from kmmd.layers import Bottleneck, HSICRegularization, MMDRegularization
from kmmd.losses import MMDLoss
from kmmd.support.version import __version__
from kmmd.support.warning import MMDWarning
from kmmd.training.batches import balanced_batches
from kmmd.training.global_batch import GlobalBatch
from kmmd.training.streams import domain_batches
from kmmd.workflow import layers as _table_layers  # noqa: F401

if TYPE_CHECKING:
    from kmmd.adapting.classifier import AdaptiveClassifier
    from kmmd.adapting.job import adapt
    from kmmd.auditing import audit
    from kmmd.checking.job import check
    from kmmd.erasing.eraser import Eraser
    from kmmd.erasing.job import erase
    from kmmd.evidence.certificate.certifying import certify
    from kmmd.evidence.two_sample import two_sample_test
    from kmmd.hiding.curve import trade_off
    from kmmd.hiding.estimators import InvariantClassifier, InvariantRegressor
    from kmmd.hiding.job import hide
    from kmmd.hiding.result import HideResult
    from kmmd.loading import load
    from kmmd.workflow.result import Result

migrations.register()

#: These load scikit-learn, Matplotlib or keras-tuner, so they are imported when first used.
_ON_DEMAND = {
    "Eraser": "kmmd.erasing.eraser:Eraser",
    "erase": "kmmd.erasing.job:erase",
    "AdaptiveClassifier": "kmmd.adapting.classifier:AdaptiveClassifier",
    "adapt": "kmmd.adapting.job:adapt",
    "check": "kmmd.checking.job:check",
    "Result": "kmmd.workflow.result:Result",
    "HideResult": "kmmd.hiding.result:HideResult",
    "InvariantClassifier": "kmmd.hiding.estimators:InvariantClassifier",
    "InvariantRegressor": "kmmd.hiding.estimators:InvariantRegressor",
    "hide": "kmmd.hiding.job:hide",
    "load": "kmmd.loading:load",
    "trade_off": "kmmd.hiding.curve:trade_off",
    "audit": "kmmd.auditing:audit",
    "certify": "kmmd.evidence.certificate.certifying:certify",
    "two_sample_test": "kmmd.evidence.two_sample:two_sample_test",
    "tuning": "kmmd.tuning",
}

__all__ = [
    "AdaptiveClassifier",
    "Bottleneck",
    "Eraser",
    "GlobalBatch",
    "HSICRegularization",
    "HideResult",
    "InvariantClassifier",
    "InvariantRegressor",
    "MMDLoss",
    "MMDRegularization",
    "MMDWarning",
    "Model",
    "Result",
    "__version__",
    "adapt",
    "attach",
    "audit",
    "balanced_batches",
    "callbacks",
    "certify",
    "check",
    "domain_batches",
    "erase",
    "estimators",
    "export",
    "feature_model",
    "group_mmd",
    "hide",
    "hsic",
    "joint_mmd",
    "kernels",
    "layers",
    "load",
    "losses",
    "metrics",
    "mmd",
    "models",
    "strip",
    "trade_off",
    "two_sample_test",
    "workers",
]


def __getattr__(name: str) -> Any:
    if name not in _ON_DEMAND:
        raise AttributeError(f"module 'kmmd' has no attribute {name!r}")
    return pkgutil.resolve_name(_ON_DEMAND[name])


def __dir__() -> list[str]:
    return sorted({*globals(), *_ON_DEMAND})

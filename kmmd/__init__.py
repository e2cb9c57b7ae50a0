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
    models,
    workers,
)
from kmmd.editing.attaching import attach
from kmmd.editing.exporting import export
from kmmd.editing.feature_models import feature_model
from kmmd.editing.model import Model
from kmmd.editing.stripping import strip
from kmmd.estimators import group_mmd, hsic, joint_mmd, mmd
from kmmd.jobs import migrations
from kmmd.jobs.hiding import cells as _cells  # noqa: F401 (so that Keras finds these layers)
from kmmd.jobs.workflow import layers as _table_layers  # noqa: F401
from kmmd.layers import Bottleneck, HSICRegularization, MMDRegularization
from kmmd.losses import MMDLoss
from kmmd.support.version import __version__
from kmmd.support.warning import MMDWarning
from kmmd.training.batches import balanced_batches
from kmmd.training.global_batch import GlobalBatch
from kmmd.training.streams import domain_batches

if TYPE_CHECKING:
    from kmmd.evidence.auditing import audit
    from kmmd.evidence.certificate.certifying import certify
    from kmmd.evidence.two_sample import two_sample_test
    from kmmd.jobs.adapting.classifier import AdaptiveClassifier
    from kmmd.jobs.adapting.job import adapt
    from kmmd.jobs.checking.job import check
    from kmmd.jobs.erasing.eraser import Eraser
    from kmmd.jobs.erasing.job import erase
    from kmmd.jobs.hiding.curve import trade_off
    from kmmd.jobs.hiding.estimators import InvariantClassifier, InvariantRegressor
    from kmmd.jobs.hiding.job import hide
    from kmmd.jobs.hiding.result import HideResult
    from kmmd.jobs.loading import load
    from kmmd.jobs.workflow.result import Result

migrations.register()

#: These load scikit-learn, Matplotlib or keras-tuner, so they are imported when first used.
_ON_DEMAND = {
    "Eraser": "kmmd.jobs.erasing.eraser:Eraser",
    "erase": "kmmd.jobs.erasing.job:erase",
    "AdaptiveClassifier": "kmmd.jobs.adapting.classifier:AdaptiveClassifier",
    "adapt": "kmmd.jobs.adapting.job:adapt",
    "check": "kmmd.jobs.checking.job:check",
    "Result": "kmmd.jobs.workflow.result:Result",
    "HideResult": "kmmd.jobs.hiding.result:HideResult",
    "InvariantClassifier": "kmmd.jobs.hiding.estimators:InvariantClassifier",
    "InvariantRegressor": "kmmd.jobs.hiding.estimators:InvariantRegressor",
    "hide": "kmmd.jobs.hiding.job:hide",
    "load": "kmmd.jobs.loading:load",
    "trade_off": "kmmd.jobs.hiding.curve:trade_off",
    "audit": "kmmd.evidence.auditing:audit",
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

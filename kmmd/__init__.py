"""Maximum mean discrepancy for Keras: make features blind to a nuisance, and show that they are."""

import pkgutil
from typing import TYPE_CHECKING, Any

from kmmd import callbacks, estimators, kernels, layers, losses, metrics, models, workers
from kmmd.editing.attaching import attach
from kmmd.editing.exporting import export
from kmmd.editing.feature_models import feature_model
from kmmd.editing.model import Model
from kmmd.editing.stripping import strip
from kmmd.estimators import group_mmd, hsic, joint_mmd, mmd
from kmmd.layers import Bottleneck, HSICRegularization, MMDRegularization
from kmmd.losses import MMDLoss
from kmmd.support.version import __version__
from kmmd.support.warning import MMDWarning
from kmmd.training.batches import balanced_batches
from kmmd.training.global_batch import GlobalBatch
from kmmd.training.streams import domain_batches

if TYPE_CHECKING:
    from kmmd.auditing import audit
    from kmmd.erasing.estimator import Eraser
    from kmmd.evidence.certificate.certifying import certify
    from kmmd.evidence.two_sample import two_sample_test
    from kmmd.loading import load
    from kmmd.tables import InvariantClassifier, InvariantRegressor
    from kmmd.tables.curve import trade_off
    from kmmd.tables.hiding import hide

#: These load scikit-learn, Matplotlib or keras-tuner, so they are imported when first used.
_ON_DEMAND = {
    "Eraser": "kmmd.erasing.estimator:Eraser",
    "InvariantClassifier": "kmmd.tables:InvariantClassifier",
    "InvariantRegressor": "kmmd.tables:InvariantRegressor",
    "hide": "kmmd.tables.hiding:hide",
    "load": "kmmd.loading:load",
    "trade_off": "kmmd.tables.curve:trade_off",
    "audit": "kmmd.auditing:audit",
    "certify": "kmmd.evidence.certificate.certifying:certify",
    "two_sample_test": "kmmd.evidence.two_sample:two_sample_test",
    "tuning": "kmmd.tuning",
}

__all__ = [
    "Bottleneck",
    "Eraser",
    "GlobalBatch",
    "HSICRegularization",
    "InvariantClassifier",
    "InvariantRegressor",
    "MMDLoss",
    "MMDRegularization",
    "MMDWarning",
    "Model",
    "__version__",
    "attach",
    "audit",
    "balanced_batches",
    "callbacks",
    "certify",
    "domain_batches",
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

"""scikit-learn estimators that hide columns of a table, to a stated leak."""

from kmmd.tables import moved
from kmmd.tables.estimators import InvariantClassifier, InvariantRegressor

__all__ = ["InvariantClassifier", "InvariantRegressor"]

moved.register()

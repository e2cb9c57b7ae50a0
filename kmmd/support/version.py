"""The package's version, and those of the files which it writes."""

__version__ = "0.4.0"
#: The version of `metrics.json`, `best.json` and the tuner's folder.
FORMAT = 1
#: The version of a stored estimator, in a result folder or in a pickle.
ESTIMATOR_FORMAT = 4

"""The package's version, and that of the files which it writes."""

__version__ = "0.2.0"
#: The version of `metrics.json`, `best.json` and the tuner's folder.
FORMAT = 1
#: The version of `columns.json`.
SCHEMA_FORMAT = 2

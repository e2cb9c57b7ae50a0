"""The paper's four experiments.

Each has a package with its `recipes`, its `run` for the trainer, its `page`, and its `search` for
the tuner. The package's `EXPERIMENT` gathers them for `runner`, which does all that surrounds them.
"""

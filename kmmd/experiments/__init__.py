"""The paper's four experiments.

Each has a package with its `recipes`, its `run` for the trainer, its `page`, and its `search` for
the tuner. `runner` finds them by these names, and does all that surrounds them. A `recipes` module
holds `RECIPES`, and for each recipe its `METHODS` and how its settings were `CHOSEN`.
"""

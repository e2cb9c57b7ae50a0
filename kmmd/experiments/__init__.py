"""The paper's four experiments.

Each module has `METHODS`, `RECIPES`, `run(job, folder)` for the trainer, and `problem(job)` for
the tuner. `runner` is what surrounds them.
"""

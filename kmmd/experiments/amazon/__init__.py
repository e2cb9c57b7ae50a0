"""Section 3.1: sentiment learnt on one kind of product, and scored on another."""

from kmmd.experiments.amazon import recipes, run, search
from kmmd.experiments.job import Experiment

EXPERIMENT = Experiment(
    recipes.RECIPES, recipes.METHODS, recipes.CHOSEN, run.run, search.search, recipes.Options
)

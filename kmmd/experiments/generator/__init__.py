"""Section 3.4: a generator trained on the MMD between its samples and real digits."""

from kmmd.experiments.generator import recipes, run, search
from kmmd.experiments.job import Experiment

EXPERIMENT = Experiment(recipes.RECIPES, recipes.METHODS, recipes.CHOSEN, run.run, search.search)

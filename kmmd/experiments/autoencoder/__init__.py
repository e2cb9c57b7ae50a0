"""Section 3.3: autoencoders whose code does not tell a noisy digit from a clean one."""

from kmmd.experiments.autoencoder import recipes, run, search
from kmmd.experiments.job import Experiment

EXPERIMENT = Experiment(recipes.RECIPES, recipes.METHODS, recipes.CHOSEN, run.run, search.search)

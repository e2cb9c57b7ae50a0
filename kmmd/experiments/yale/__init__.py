"""Section 3.2: features of faces that keep the person and lose the lighting."""

from kmmd.experiments.job import Experiment
from kmmd.experiments.yale import recipes, run, search

EXPERIMENT = Experiment(
    recipes.RECIPES,
    recipes.METHODS,
    recipes.CHOSEN,
    run.run,
    search.search,
    recipes.Options,
    recipes.WITHOUT_DATA,
)

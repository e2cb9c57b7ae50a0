"""What an experiment is asked for, and what it hands back to the trainer or the tuner."""

import dataclasses
import hashlib
import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

from kmmd.evidence.report.pages import Section, Table
from kmmd.experiments.recipes import Recipe
from kmmd.support.version import __version__
from kmmd.tuning.problem import SearchProblem

Options = TypeVar("Options")


@dataclasses.dataclass(frozen=True)
class Job(Generic[Options]):
    name: str
    recipe: str
    config: Any  # the experiment's `Recipe`
    methods: Sequence[str]
    seeds: Sequence[int]
    output: Path
    options: Options
    data: Path | None = None
    protocol: str = "clean"
    #: The settings that `--config` gave.
    given: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    #: The probes read the features of this many of the first seeds. With None, of all.
    probed_seeds: int | None = None

    def is_probed(self, seed: int) -> bool:
        return seed in self.seeds[: self.probed_seeds]

    def store(self, kind: str, fingerprint: str) -> Path:
        """A folder for work that a later run with the same data and settings can take up."""
        identity = [__version__, self.name, fingerprint, self.protocol, vars(self.config)]
        digest = hashlib.sha256(json.dumps(identity, sort_keys=True).encode())
        return self.output / kind / digest.hexdigest()[:16]


class Outcome(NamedTuple):
    title: str
    lead: str
    data: dict[str, Any]
    methods: dict[str, dict[str, Any]]
    table: Table
    sections: list[Section]
    warnings: Sequence[str] = ()
    #: A folder to delete once the results are in place.
    checkpoints: Path | None = None


class Experiment(NamedTuple):
    recipes: Mapping[str, Recipe]
    methods: Mapping[str, Sequence[str]]  # for each recipe
    #: For each recipe, how its settings were chosen. Every report says so.
    chosen: Mapping[str, str]
    run: Callable[[Job[Any], Path], Outcome]  # writes into the folder that it is given
    search: Callable[[Job[Any]], SearchProblem]
    #: Takes the command's flags that this experiment alone has.
    options: Callable[..., Any] = lambda: None
    #: For a recipe, the settings that differ when `--data` is not given.
    without_data: Mapping[str, Mapping[str, Any]] = {}

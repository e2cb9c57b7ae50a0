"""What an experiment is asked for, and what it hands back to the trainer."""

import dataclasses
import hashlib
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from kmmd.evidence.report.pages import Section, Table
from kmmd.support.version import __version__


@dataclasses.dataclass(frozen=True)
class Job:
    name: str
    recipe: str
    config: Any  # the experiment's `Recipe`
    methods: Sequence[str]
    seeds: Sequence[int]
    output: Path
    data: Path | None = None
    protocol: str = "clean"
    #: The settings that `--config` gave.
    given: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    #: The probes read the features of this many of the first seeds. With None, of all.
    probed_seeds: int | None = None
    split: Path | None = None  # Yale's
    tasks: str | None = None  # Amazon's, as is the objective
    objective: str | None = None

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

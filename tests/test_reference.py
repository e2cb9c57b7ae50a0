"""The reference lists every public name, and each says what it takes, returns and raises."""

import inspect
import re
import runpy
import types

import griffe
import pytest
from helpers import ROOT

import kmmd

hook = types.SimpleNamespace(**runpy.run_path(str(ROOT / "docs/reference.py")))
NAMES = {f"{m.path}.{entry.name}": entry for m in hook.modules() for entry in hook.names_in(m)}
PUBLIC = {entry.canonical_path for entry in NAMES.values()}


def test_the_source_shows_every_name_that_python_does():
    expected = set()
    for name in {*kmmd.__all__, *kmmd._ON_DEMAND}:
        found = getattr(kmmd, name)
        if not inspect.ismodule(found):
            expected.add(f"kmmd.{name}")
            continue
        own = [
            inner
            for inner, value in vars(found).items()
            if inner[0] != "_" and callable(value) and value.__module__ == found.__name__
        ]
        expected |= {f"kmmd.{name}.{inner}" for inner in getattr(found, "__all__", own)}
    assert set(NAMES) == expected


def gaps(entry, function):
    """What the docstring of `entry` leaves unsaid of `function`, which for a class is __init__."""
    if not entry.docstring:
        return ["a docstring"]
    if function is None:
        return []
    # A class may leave its arguments to a base class that the reference shows.
    bases = [base for base in entry.mro() if base.path in PUBLIC] if entry.is_class else []
    parsed = [s for e in (entry, *bases) for s in e.docstring.parse("google", warnings=False)]
    sections = {section.kind.value for section in parsed}
    lists = [s.value for s in parsed if s.kind.value in ("parameters", "attributes")]
    told = {parameter.name.lstrip("*") for entries in lists for parameter in entries}
    taken = [p.name for p in function.parameters if p.name not in ("self", "cls")]
    found = [f"Args: {name}" for name in taken if name not in told]
    if str(function.returns) != "None" and not {"returns", "yields"} & sections:
        found.append("Returns")
    # Every function of the top level checks its input, though often in another function.
    refuses = re.search(r"\braise (?!NotImplementedError$)|\bchecks\.", function.source, re.M)
    top_level = entry.is_function and entry.parent.path == "kmmd"
    if (refuses or top_level) and "raises" not in sections:
        found.append("Raises")
    return found


def all_gaps(entry):
    if not entry.is_class:
        return {entry.path: gaps(entry, entry) if entry.is_function else []}
    made_by_users = entry.canonical_path in PUBLIC
    found = {entry.path: gaps(entry, entry.all_members.get("__init__") if made_by_users else None)}
    for member in hook.members_of(entry):
        if member.is_function or "property" in member.labels:
            found[member.canonical_path] = gaps(member, member if member.is_function else None)
    return found


@pytest.mark.parametrize("entry", [*NAMES.values(), *hook.results()], ids=lambda entry: entry.path)
def test_it_says_what_it_takes_returns_and_raises(entry):
    assert not {path: missing for path, missing in all_gaps(entry).items() if missing}


def test_a_gap_is_seen():
    source = """
        def f(a, b) -> int:
            '''Adds.

            Args:
                a: The first.
            '''
            raise ValueError
    """
    with griffe.temporary_visited_module(source) as module:
        assert gaps(module["f"], module["f"]) == ["Args: b", "Returns", "Raises"]

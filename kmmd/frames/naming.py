"""The names of columns: which ones are alike, which a pattern matches, and advice on a typo."""

import difflib
import fnmatch
import unicodedata
from collections.abc import Iterable

#: Beside numbers, and among features, these mean that a value is missing.
MISSING = ("", "na", "n/a", "#n/a", "nan", "null", "none", "<na>", "?", "-", "--", ".")


def key(name: str) -> str:
    """Equal for names that differ only in letter case, spacing or the form of a character."""
    return (
        " ".join(unicodedata.normalize("NFKC", name).replace("_", " ").split())
        .strip("'")
        .casefold()
    )


def unnamed(place: int) -> str:
    """The name of a column that has none."""
    return f"column_{place + 1}"


def matching(pattern: str, names: Iterable[str]) -> list[str]:
    """The names that fit a pattern, in which `*` is any text and `?` is any one character."""
    if not {"*", "?"} & set(pattern):
        return []
    # Brackets are common in the names of columns, so they stand for themselves.
    literal = pattern.replace("[", "[[]").casefold()
    return [name for name in names if fnmatch.fnmatchcase(name.casefold(), literal)]


def nearest(name: str, names: list[str]) -> str:
    """A sentence of advice on a name that is not among `names`."""
    folded = difflib.get_close_matches(name.casefold(), {n.casefold() for n in names}, cutoff=0.5)
    near = [other for close in folded for other in names if other.casefold() == close]
    listed = ", ".join(map(repr, near or names[:20]))
    return f"Did you mean {listed}?" if near else f"Its columns include {listed}."

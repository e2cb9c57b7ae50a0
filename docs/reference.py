"""A hook of MkDocs that adds the README, the changelog, and the reference of public names.

The names are read from the source, so the site builds without Keras.
"""

import functools
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import griffe
from mkdocs.structure.files import File, Files

ROOT = Path(__file__).parents[1]
#: Methods that Keras and scikit-learn call and document.
FRAMEWORK_HOOKS = re.compile(
    r"on_\w+|set_(model|params)|\w+_config|build|compute_(mask|output_\w+)|(train|test)_step"
    r"|(save|load)_(own_variables|assets)|reset_state|get_metrics_result|metrics"
)
#: Methods and properties through which kmmd's own parts work together.
INTERNAL = re.compile(
    r"kmmd\.engine\..*|.*\.(comparison|serving_model|compute_loss)"
    r"|.*\.Penalty\.(added|blanked|observed|observing|passed_through|penalise|ramp|report_invalid|views)"
    r"|.*\.ImageModel\.(dense|random|images|descend|log)"
    r"|.*\.Certificate\.(of|from_plain|to_plain)|.*\.((read|fit)_rows|(output|restored|some)_columns|flagging)"
    r"|.*\.Audit\.of|.*\.Eraser\.(autoencoder|with_preserved|among_like_rows)"
    r"|.*\.(AdaptiveClassifier\.(fit_candidates|matrix))"
    r"|kmmd\.kernels\..*\.(dense|mixture|inverse_bandwidth|value_and_slope)"
)


class Docstrings(griffe.Extension):
    """Reads three habits of kmmd's docstrings that the Google style lacks."""

    def on_instance(self, *, obj: Any, **kwargs: Any) -> None:
        """Examples need no heading, and `a, b: text` describes both arguments."""
        if obj.docstring:
            text = re.sub(r"(?m)^>>> .*(\n.+)*", r"```pycon\n\g<0>\n```", obj.docstring.value)
            obj.docstring.value = re.sub(
                r"(?m)^    (\w+(?:, \w+)+)(: .*(?:\n {8}.*)*)",
                lambda entry: "\n".join(f"    {name}{entry[2]}" for name in entry[1].split(", ")),
                text,
            )

    def on_class(self, *, cls: Any, **kwargs: Any) -> None:
        """A method without a docstring has that of the method that it overrides."""
        for base in cls.mro():
            for name in cls.members.keys() & base.members.keys() - {"__init__"}:
                cls[name].docstring = cls[name].docstring or base[name].docstring


@functools.cache
def package() -> Any:
    return griffe.load("kmmd", search_paths=[ROOT], extensions=griffe.load_extensions(Docstrings))


def modules() -> list[Any]:
    """`kmmd`, and the submodules that it names, at once or on demand."""
    on_demand = [key.strip("'\"") for key in package()["_ON_DEMAND"].value.keys]
    named = [package()[name] for name in sorted({*map(str, package().exports), *on_demand})]
    return [package(), *(member for member in named if member.is_module)]


def names_in(module: Any) -> list[Any]:
    """What its `__all__` lists, or else the public functions and classes that it defines."""
    if module.exports:
        listed = [module[str(name)] for name in module.exports]
        # A function may have the name of its file, which hides it from Griffe.
        listed = [m.members.get(m.name, m) if m.is_module else m for m in listed]
        return [member for member in listed if not member.is_module]
    own = [
        member for member in module.members.values() if not (member.is_alias or member.is_module)
    ]
    return [member for member in own if member.is_public and not member.is_attribute]


def results() -> list[Any]:
    """The classes that the public functions return, and that have no public name."""
    public = [member for module in modules() for member in names_in(module)]
    returned = [kind for member in public if member.is_function for kind in _ours(member.returns)]
    found = {kind.canonical_path: kind for kind in returned if kind.is_class}
    named = {member.canonical_path for member in public}
    return [found[path] for path in sorted(found.keys() - named)]


def _ours(annotation: Any) -> Iterator[Any]:
    for part in annotation.iterate(flat=True) if isinstance(annotation, griffe.Expr) else ():
        if isinstance(part, griffe.ExprName) and part.canonical_path.startswith("kmmd."):
            yield package()[part.canonical_path.removeprefix("kmmd.")]


def members_of(kind: Any) -> list[Any]:
    """A class's public methods, properties and fields, with those that it inherits within kmmd."""
    return [
        member
        for name, member in kind.all_members.items()
        if not name.startswith("_")
        and not FRAMEWORK_HOOKS.fullmatch(name)
        and not INTERNAL.fullmatch(member.canonical_path)
        and (member.is_function or member.docstring or _is_field(member))
    ]


def _is_field(member: Any) -> bool:
    return member.is_attribute and ("property" in member.labels or bool(member.annotation))


def _page(title: str, introduction: str, entries: list[Any], prefix: str = "") -> str:
    blocks = [f"# {title}", introduction]
    for entry in entries:
        members = [member.name for member in members_of(entry)] if entry.is_class else []
        options = {"heading": prefix + entry.name, "toc_label": entry.name, "members": members}
        blocks.append(f"::: {entry.path}\n    options: {json.dumps(options)}")
    return "\n\n".join(blocks)


def on_files(files: Files, config: Any) -> Files:
    def from_root(name: str) -> str:
        return (ROOT / name).read_text("utf-8").replace("](docs/", "](")

    pages = {
        "index.md": from_root("README.md"),
        "CHANGELOG.md": from_root("CHANGELOG.md"),
        "reference/results.md": _page("Results", "What the functions return.", results()),
    }
    for module in modules():
        page = _page(module.path, module.docstring.value, names_in(module), f"{module.path}.")
        pages[f"reference/{module.path}.md"] = page
    for name, text in sorted(pages.items()):
        files.append(File.generated(config, name, content=text))
    return files


def on_page_markdown(markdown: str, **kwargs: Any) -> str:
    return markdown.replace("](../README.md", "](index.md")

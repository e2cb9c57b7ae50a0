"""The manual's examples run, and its links lead somewhere."""

import re

import pytest
from helpers import ROOT, examples, python

PAGES = [
    "README.md",
    "CHANGELOG.md",
    *(f"docs/{path.name}" for path in sorted((ROOT / "docs").glob("*.md"))),
]
#: These run in tests of their own.
ELSEWHERE = ("docs/your-model.md", "docs/scaling.md", "docs/pretrained.md")


def run(page):
    scope = {}
    for block in examples(page):
        exec(block, scope)
    return scope


@pytest.mark.parametrize("page", [p for p in PAGES if p not in ELSEWHERE and examples(p)])
def test_examples(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "kmmd" in run(page)


def test_the_worked_example_hides_the_site(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    scope = run("docs/your-model.md")
    x, site, test = (scope[name] for name in ("x", "site", "test"))
    assert scope["kmmd"].certify(x[test].round()[:, [1, 3]], site[test]).worst.true_distance > 0.7
    assert (
        scope["target"].target_met and scope["certificate"].leak < 0.15 and scope["accuracy"] > 0.8
    )
    assert (tmp_path / "search/best.json").exists() and scope["samples"].shape == (5, 8, 8)

    # The same call resumes, and one with other settings is refused.
    search = next(block for block in examples("docs/your-model.md") if "tuning.search" in block)
    best = scope["best"]
    exec(search, scope)
    assert scope["best"] == best
    with pytest.raises(ValueError, match="differs in: model"):
        exec(search.replace("0.01", "0.02"), scope)


def test_scaling_examples(tmp_path):
    *single, workers = examples("docs/scaling.md")
    # The strategy must come first in its process, as the page says.
    strategy = [line for line in workers.splitlines() if line.startswith(("import", "strategy ="))]
    rest = [line for line in workers.splitlines() if line not in strategy]
    assert "Epoch 2/2" in python("-c", "\n".join([*strategy, *single, *rest]), cwd=tmp_path).stdout


@pytest.mark.parametrize("page", PAGES)
def test_links(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", (ROOT / page).read_text()):
        path = (ROOT / page).parent / target if target else ROOT / page
        assert path.exists(), target
        if anchor:
            titles = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles]

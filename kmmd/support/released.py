"""Telling the results of releases 0.1 and 0.2, which kept no record of what they wrote."""

import json
import re
from collections.abc import Collection
from pathlib import Path

_FOOTER = rb"<footer>Made with kmmd 0\.[12]\.0\.</footer>\s*</body>\s*</html>\s*\Z"


def is_page(path: Path, words: str) -> bool:
    """Whether it starts and ends as their pages did, and holds those words."""
    page = path.read_bytes()
    is_whole = page.startswith(b"<!doctype html>") and re.search(_FOOTER, page[-200:])
    return bool(is_whole and words.encode() in page)


def is_json(path: Path, keys: Collection[str]) -> bool:
    """Whether it has just those keys, laid out as they wrote it."""
    text = path.read_text("utf-8")
    content = json.loads(text)
    is_same = isinstance(content, dict) and set(content) == set(keys)
    return is_same and text == json.dumps(content, indent=2) + "\n"

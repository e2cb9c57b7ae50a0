"""The progress bar of every long job."""

import contextlib
from collections.abc import Callable, Iterator

from tqdm import tqdm


def progress(
    total: int, label: str, unit: str = "step", done: int = 0, *, shown: bool = True
) -> tqdm:
    options = {"mininterval": 1, "ncols": 90, "disable": not shown}
    return tqdm(total=total, initial=done, desc=label, unit=unit, **options)


@contextlib.contextmanager
def fraction_bar(label: str, *, shown: bool = True) -> Iterator[Callable[[float], None]]:
    """For work with no natural unit. It yields a function that takes each finished share."""
    with progress(100, label, shown=shown) as bar:
        bar.bar_format = "{l_bar}{bar}| {elapsed}"
        yield lambda share: bar.update(min(100 * share, max(100 - bar.n, 0)))
        bar.update(100 - bar.n)

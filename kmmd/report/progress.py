"""The progress bar of every long job."""

from tqdm import tqdm


def progress(
    total: int, label: str, unit: str = "step", done: int = 0, *, shown: bool = True
) -> tqdm:
    options = {"mininterval": 1, "ncols": 90, "disable": not shown}
    return tqdm(total=total, initial=done, desc=label, unit=unit, **options)

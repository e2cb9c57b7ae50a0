"""A summary of the rows that a model expects."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from kmmd.frames.schema import Column


def summarise(columns: Sequence[Column], features: pd.DataFrame) -> dict[str, Any]:
    return {"rows": len(features)}

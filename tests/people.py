"""A raw table in which one column stands in for the sex, and another does not."""

import numpy as np
import pandas as pd


def people(rows, seed=0):
    random = np.random.default_rng(seed)
    male, skill = random.random(rows) < 0.6, random.normal(size=rows)
    hours = random.normal(size=rows) + 1.5 * male
    table = pd.DataFrame(
        {
            "sex": np.where(male, "m", "f"),
            "past pay": np.exp(3 * skill),
            "Hours/week": np.where(random.random(rows) < 0.1, np.nan, hours),
            "job": pd.Categorical(np.where(male ^ (random.random(rows) < 0.3), "=mason", "nurse")),
            "town": random.choice(np.array(["Köln", "[UNK]", None]), rows),
            "member": random.random(rows) < 0.5,
        }
    )
    return table, 2 * skill + hours - 1 + 0.3 * random.normal(size=rows)

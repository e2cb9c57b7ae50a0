"""Score a review from its text, with a model that `kmmd train amazon` wrote. It needs no kmmd.

python examples/score_review.py saved_models/amazon/nn_mmd "It broke after 2 days."
"""

import argparse
import collections
import itertools
import json
import re
from pathlib import Path

import tensorflow as tf

#: The data set's marks for numbers. The first form that fits counts.
NUMBERS = {
    r"(19|20)\d\d": "<year>",
    r"\d+/\d+": "<fraction>",
    r"\d+-\d+": "<dash-num>",
    r"[$#]?\d[\d,.]*%?": "<num>",
}
WHOLE = r'"|(\w\.){2,}'  # a lone quote, or an abbreviation


def tokens(text: str) -> list[str]:
    """Lower-case words, and bigrams `word_word`."""
    # A lone mark leaves an empty word, which the data set keeps in its bigrams.
    words = [w if re.fullmatch(WHOLE, w) else w.strip('.,;:!?()"') for w in text.lower().split()]
    words = [next((m for form, m in NUMBERS.items() if re.fullmatch(form, w)), w) for w in words]
    return [*filter(None, words), *map("_".join, itertools.pairwise(words))]


def positive(folder: Path, text: str) -> float:
    """The probability that the review is a good one."""
    vocabulary = json.loads((folder / "vocabulary.json").read_text())
    model, counts = tf.saved_model.load(folder / "saved_model"), collections.Counter(tokens(text))
    return float(model.serve(tf.constant([[counts[t] for t in vocabulary]], "float32"))[0, 1])


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("folder", type=Path, help="holds saved_model/ and vocabulary.json")
    parser.add_argument("text")
    given = parser.parse_args()
    try:
        print(positive(given.folder, given.text))
    except OSError as error:
        parser.error(str(error))


if __name__ == "__main__":
    main()

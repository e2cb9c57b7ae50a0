"""The time of a fit under `LeakTarget`, over that of the same fit under a fixed weight."""

import argparse
import statistics
import sys
import warnings
from pathlib import Path

import harness
import keras

import kmmd

sys.path.append(str(Path(__file__).resolve().parents[1] / "examples"))


def main() -> None:
    import features

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="holds mnist and usps")
    parser.add_argument("--rounds", type=int, default=3)
    given = parser.parse_args()
    warnings.simplefilter("ignore", kmmd.MMDWarning)
    train, held, _ = features.read_digits(given.data, 0)
    settings = features.Settings(32, "relu", 0.01, 55, 256)

    def seconds(seed: int, *, is_steered: bool) -> float:
        keras.utils.set_random_seed(seed)
        penalty = kmmd.MMDRegularization(1 if is_steered else 30)
        model = kmmd.attach(features.network(train, settings), "features", penalty)
        model.compile(keras.optimizers.Adam(settings.rate), features.LOSS)
        callbacks = [kmmd.callbacks.LeakTarget(held.x, held.groups, 0.2)] if is_steered else []
        arguments = [train.x, train.groups], train.y, settings.batch_size, settings.epochs
        return harness.first_call(lambda: model.fit(*arguments, verbose=0, callbacks=callbacks))[1]

    times = [[seconds(seed, is_steered=x) for x in (False, True)] for seed in range(given.rounds)]
    medians = [f"{statistics.median(each):.1f}" for each in zip(*times, strict=True)]
    ratio = statistics.median(steered / fixed for fixed, steered in times)
    print(harness.hardware())
    header = ["Backend", "Fixed weight, s", "LeakTarget, s", "Ratio"]
    harness.table(header, [[keras.backend.backend(), *medians, f"{ratio:.2f}×"]])


if __name__ == "__main__":
    main()

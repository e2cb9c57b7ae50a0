"""Small data sets in the formats of the real ones, and running the command on them."""

import json
import zlib

import numpy as np
from PIL import Image
from sklearn.datasets import load_digits

from kmmd import cli
from kmmd.experiments.datasets import mnist, reviews, synthetic_faces


def write_faces(folder, people=3):
    faces = synthetic_faces.render(people)
    for name, image in zip(faces.names, faces.images, strict=True):
        (folder / name[:7]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(folder / name[:7] / name)
    for stray in ("WS_FTP.LOG", "yaleB01_P00_Ambient.pgm", "yaleB01_P00A+095E+00.pgm.bad"):
        (folder / "yaleB01" / stray).write_text("not a face")
    return faces


def write_reviews(folder):
    random = np.random.default_rng(0)
    for domain in reviews.DOMAINS:
        (folder / domain).mkdir(parents=True)
        for label in reviews.LABELS:
            words = [f"{kind}{i}" for kind in (domain, label, "the") for i in range(6)]
            words += ["negative0", "positive0", "a:b", "not_good"]
            lines = [
                " ".join(f"{w}:{random.integers(1, 4)}" for w in random.choice(words, 7, False))
                + f" #label#:{label}\n"
                for _ in range(100)
            ]
            (folder / domain / f"{label}.review").write_text("".join(lines))
    return folder


def idx(array):
    return bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes() + array.tobytes()


def write_digits(folder):
    """scikit-learn's 8 by 8 digits. Only the training files are gzipped."""
    data = load_digits()
    arrays = {"images": (data.images * 15).astype("uint8"), "labels": data.target.astype("uint8")}
    folder.mkdir()
    for (part, kind), name in mnist.FILES.items():
        if part == "train":
            # A released search knows these very bytes, and `gzip`'s header differs in Python 3.13.
            packed = zlib.compress(idx(arrays[kind][:1200]), 0, wbits=31)
            (folder / f"{name}.gz").write_bytes(packed)
        else:
            (folder / name).write_bytes(idx(arrays[kind][1200:]))
    return folder


def command(output, *arguments, **settings):
    """Run `kmmd` in this process with these settings; returns its exit status."""
    config = output.with_suffix(".json")
    config.write_text(json.dumps(settings))
    return cli.main([*map(str, arguments), "--output", str(output), "--config", str(config)])


def metrics(output):
    return json.loads((output / "metrics.json").read_text())


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}

import contextlib
import functools
import http.server
import os
import runpy
import shutil
import threading
import zipfile

import fakes
import numpy as np
import pytest
from helpers import ROOT
from PIL import Image
from tensorflow_datasets.core.utils import gcs_utils

from kmmd.experiments.datasets import mnist, reviews, synthetic_faces, yale, yale_splits


@pytest.fixture(autouse=True)
def no_bucket(monkeypatch):
    monkeypatch.setattr(gcs_utils, "gcs_path", lambda *_: pytest.fail("TFDS went to its bucket"))


@contextlib.contextmanager
def served(folder):
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_the_tests_keep_out_of_the_users_cache(tmp_path):
    cache = reviews.KmmdAmazonReviews(tmp_path).data_dir
    assert cache.startswith(os.environ["TFDS_DATA_DIR"]) and "kmmd-tests-" in cache


def test_faces_from_a_folder_and_a_zip(tmp_path):
    faces = fakes.write_faces(tmp_path / "CroppedYale")
    archive = shutil.make_archive(tmp_path / "faces", "zip", tmp_path, "CroppedYale")
    with zipfile.ZipFile(archive, "a") as bundle:
        bundle.writestr(f"__MACOSX/{faces.names[0]}", "junk")
        bundle.writestr("../escaped.txt", "junk")
    for source in (tmp_path / "CroppedYale", archive):
        found = yale.load(source)
        assert (found.names == faces.names).all() and (found.images == faces.images).all()
    assert not list(tmp_path.parent.glob("**/escaped.txt"))

    cut, small, empty = (tmp_path / "CroppedYale/yaleB01" / name for name in faces.names[:3])
    cut.write_bytes(cut.read_bytes()[:999])
    Image.new("L", (640, 480)).save(small)
    empty.write_bytes(b"")
    with pytest.raises(ValueError) as error:
        yale.load(tmp_path / "CroppedYale")
    for file, cause in ((cut, "cut short"), (small, "480 rows by 640"), (empty, "not an image")):
        assert f"{file.name}: {cause}" in str(error.value)


@pytest.fixture(scope="module")
def faces():
    return synthetic_faces.render(3)


def test_drawn_splits(faces):
    split = yale_splits.draw(faces, 0)
    cells = set(zip(faces.people[split.train], split.lighting[split.train], strict=True))
    assert len(cells) == len(split.train) == 15 and len(split.test) == 3 * 64 - 15
    assert set(split.train) != set(yale_splits.draw(faces, 1).train)
    kept = [not (name[:7] == "yaleB02" and yale.lighting_group(name) == 3) for name in faces.names]
    with pytest.raises(ValueError, match="yaleB02 has no image in the lighting group upper_left"):
        yale_splits.draw(faces._replace(names=faces.names[kept]), 0)


@pytest.mark.parametrize(
    "retype",
    [
        lambda text: "\ufeffMy split\n\n" + text.replace(",", ";").replace("\n", "\r\n;;\r\n"),
        lambda text: text.upper().replace(",", "\t"),
        lambda text: (
            text.replace(",", ", ").replace("upper_", "Upper ").replace("\nyale", "\nC:\\d\\yale")
        ),
        lambda text: "\n".join([text.split("\n")[0], *text.split("\n")[:0:-1]]),
    ],
)
def test_split_files_as_people_save_them(faces, retype, tmp_path):
    split, path = yale_splits.draw(faces, 0), tmp_path / "split.csv"
    yale_splits.write(path, faces, split)
    path.write_text(retype(path.read_text()), "utf-8")
    assert all(map(np.array_equal, yale_splits.read(path, faces), split))


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (
            "yaleB09_P00A+000E+00.pgm,train,front",
            r"missing from the data:\s+yaleB09_P00A\+000E\+00",
        ),
        ("yaleB01_P00A+000E+00.pgm,dev,front", "line 2: split must be train or test"),
        ("yaleB01_P00A+000E+00.pgm,test,back", "line 2: lighting must be"),
        ("yaleB01_P00A+000E+90.pgm,train,other", "line 2.*in no lighting group"),
        ("yaleB01_P00A+000E+00.pgm,test\nyaleB01_P00A+000E+00.pgm,train", "line 3.*listed before"),
        (
            "yaleB01_P00A+000E+00.pgm,train\nyaleB02_P00A+000E+00.pgm,test",
            "no training image: yaleB02",
        ),
        ("", "needs training and test images"),
    ],
)
def test_bad_split_files(faces, rows, message, tmp_path):
    (tmp_path / "split.csv").write_text(f"file,split,lighting\n{rows}\n")
    with pytest.raises(ValueError, match=message):
        yale_splits.read(tmp_path / "split.csv", faces)


def test_reviews_from_a_folder_and_a_download(tmp_path, monkeypatch):
    folder = fakes.write_reviews(tmp_path / "processed_acl")
    local = reviews.load(folder, 50)
    first = (folder / "books/negative.review").read_text().split("\n")[0].split()[:-1]
    assert {
        f"{local.vocabulary[i]}:{local.counts[0, i]:.0f}" for i in local.counts[0].indices
    } == set(first)
    shutil.make_archive(tmp_path / "acl", "gztar", tmp_path, "processed_acl")
    with served(tmp_path) as address:
        monkeypatch.setattr(reviews.KmmdAmazonReviews, "URLS", (f"{address}/acl.tar.gz",))
        assert (reviews.load(None, 50).counts != local.counts).nnz == 0
        # What one address gave must not stand in for another.
        monkeypatch.setattr(reviews.KmmdAmazonReviews, "URLS", (f"{address}/gone.tar.gz",))
        with pytest.raises(OSError, match=r"Could not download.*--data PATH"):
            reviews.load(None, 50)

    for name, end in (("books/negative.review", b"\r"), ("books/positive.review", b"\r\n")):
        (folder / name).write_bytes((folder / name).read_bytes().replace(b"\n", end))
    assert (reviews.load(folder, 50).counts != local.counts).nnz == 0

    with (folder / "dvd/positive.review").open("a") as file:
        file.write("\r\ngood:many #label#:positive\n")
    with pytest.raises(ValueError, match=r"dvd/positive.review, line 102: 'good:many'"):
        reviews.load(folder, 50)


def test_development_reviews_are_never_tested_on():
    data = reviews.Reviews(None, [], np.repeat(range(4), 2000), None, "")
    development = set(reviews.split(data, "dvd", 0, development=True).test)
    for seed in range(10):
        split = reviews.split(data, "dvd", seed)
        assert list(map(len, split)) == [1500, 100, 400] and not development & set(split.test)
        assert set(np.concatenate(split)) == set(range(2000, 4000))


def test_idx_files_and_their_download(tmp_path, monkeypatch):
    folder = fakes.write_digits(tmp_path / "digits")
    local = mnist.load(folder)
    assert (np.concatenate([local.train, local.test]) == fakes.load_digits().images * 15).all()
    with served(folder) as address:
        urls = tuple(f"{address}/{file.name}" for file in folder.iterdir())
        monkeypatch.setattr(mnist.KmmdMnist, "URLS", urls)
        assert all(map(np.array_equal, mnist.load(None)[:4], local[:4]))
    names = [file.name for file in folder.iterdir()]
    (tmp_path / "portal").mkdir()
    with served(tmp_path / "portal") as address:
        monkeypatch.setattr(mnist.KmmdMnist, "URLS", tuple(f"{address}/{name}" for name in names))
        for name in names:
            (tmp_path / "portal" / name).write_text("<html>Please log in</html>")
        with pytest.raises(OSError, match=r"Could not download.*not an IDX file"):
            mnist.load(None)
        shutil.copytree(folder, tmp_path / "portal", dirs_exist_ok=True)
        assert np.array_equal(mnist.load(None).train, local.train)
    file = folder / "t10k-images-idx3-ubyte"
    file.write_bytes(file.read_bytes()[:-1])
    with pytest.raises(
        ValueError, match=r"t10k-images-idx3-ubyte declares the shape \[597, 8, 8\]"
    ):
        mnist.load(folder)
    file.unlink()
    with pytest.raises(ValueError, match="lacks t10k-images"):
        mnist.load(folder)


def test_the_real_sets(real_data):
    faces = yale.load(real_data / "CroppedYale.zip")
    split = yale_splits.read(real_data / "yale_split.csv", faces)
    assert (len(faces.names), len(split.train), len(split.test)) == (2414, 190, 2217)
    assert split.lighting.tolist() == [yale.lighting_group(name) for name in faces.names]
    found = reviews.load(real_data / "processed_acl.tar.gz", 50)
    assert found.counts.shape == (8000, 3586)
    # The example's tokenizer can make every token.
    tokens = runpy.run_path(ROOT / "examples/score_review.py")["tokens"]
    written = {"<num>": "7", "<year>": "1999", "<fraction>": "1/2", "<dash-num>": "3-4", "": "!"}
    for token in found.vocabulary:
        assert token in tokens(" ".join(written.get(w, w) for w in token.split("_")))
    assert mnist.load(real_data / "mnist").train_labels[:5].tolist() == [5, 0, 4, 1, 9]

"""TFLite and ONNX, and the files that an export or a run must leave alone."""

import fakes
import numpy as np
import onnxruntime
import pytest
import tensorflow as tf
from helpers import shifted_groups
from networks import build

import kmmd

X, _ = shifted_groups(9)


def test_onnx_and_tflite(tmp_path):
    model = build("attach")
    for name in ("m.onnx", "m.tflite"):  # these are replaced below
        kmmd.export(kmmd.feature_model(model), tmp_path / name)
    kmmd.export(model, tmp_path / "m.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    (found,) = session.run(None, {session.get_inputs()[0].name: X})
    np.testing.assert_allclose(found, kmmd.strip(model)(X), atol=1e-5)

    kmmd.export(model, tmp_path / "m.tflite", features="hidden")
    run = tf.lite.Interpreter(str(tmp_path / "m.tflite")).get_signature_runner()
    (found,) = run(**dict.fromkeys(run.get_input_details(), X)).values()
    np.testing.assert_allclose(found, kmmd.feature_model(model)(X), atol=1e-5)
    with pytest.raises(ValueError, match="names a Keras file"):
        kmmd.export(model, tmp_path / "m.keras")


@pytest.mark.parametrize("name", ["m.onnx", "m.tflite"])
@pytest.mark.parametrize("content", [b"my notes", b"\x08\x07", b"\xff" * 40])
def test_a_file_of_another_kind_is_not_replaced(name, content, tmp_path):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(FileExistsError, match=r"is no \.(onnx|tflite) model"):
        kmmd.export(build("attach"), tmp_path / name)
    assert (tmp_path / name).read_bytes() == content


@pytest.mark.parametrize("url", ["ram://m", "ram://m.onnx"])
def test_a_url_is_refused(url, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ValueError, match="URL"):
        kmmd.export(build("attach"), url)
    assert not list(tmp_path.iterdir())


def test_a_users_files_outlive_an_export(tmp_path):
    kmmd.export(build("attach"), tmp_path / "served")
    mine = [tmp_path / "served/notes.txt", tmp_path / "served/assets/words.txt"]
    for path in mine:
        path.write_text("mine")
    kmmd.export(build("layer"), tmp_path / "served")
    assert [path.read_text() for path in mine] == ["mine"] * 2


def test_a_run_does_not_write_over_another_report(tmp_path, capsys):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/report.html").write_text("mine")
    assert fakes.command(tmp_path / "out", "train", "yale") == 2
    assert "did not write" in capsys.readouterr().err

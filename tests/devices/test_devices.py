"""Several devices and several processes, all on this machine's CPU and loopback."""

import json
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
import worker
from helpers import ROOT, python

HERE = Path(__file__).parent
PATH = {"PYTHONPATH": os.pathsep.join(map(str, [ROOT, HERE.parent]))}


@pytest.mark.parametrize("backend", ["tensorflow", "jax"])
def test_the_update_equals_the_one_device_update(backend):
    assert python(HERE / "one_update.py", KERAS_BACKEND=backend, **PATH).stdout.endswith("equal\n")


def start_workers(folder, dies_at):
    with socket.create_server(("127.0.0.1", 0)) as a, socket.create_server(("127.0.0.1", 0)) as b:
        cluster = {"worker": [f"127.0.0.1:{s.getsockname()[1]}" for s in (a, b)]}
    return [
        subprocess.Popen(
            [sys.executable, HERE / "worker.py", folder, str(epoch)],
            stdout=subprocess.PIPE,
            text=True,
            env={
                **os.environ,
                **PATH,
                "TF_CONFIG": json.dumps(
                    {"cluster": cluster, "task": {"type": "worker", "index": i}}
                ),
            },
        )
        for i, epoch in enumerate([-1, dies_at])
    ]


def test_two_workers_resume_after_one_dies(tmp_path):
    started = []
    try:
        started += start_workers(tmp_path / "two", dies_at=1)
        assert started[1].wait(400) == 9
        for _ in range(300):
            if not (tmp_path / "two" / "checkpoint.npz").exists():
                time.sleep(0.1)
        started[0].kill()
        started += start_workers(tmp_path / "two", dies_at=-1)
        printed = [process.communicate(timeout=400)[0] for process in started[2:]]
    finally:
        for process in started:
            process.kill()
    alone = worker.train(tf.distribute.get_strategy(), tmp_path / "one", dies_at=-1)
    for output in (np.array(text.split(), float) for text in printed):
        assert (output[0], alone[0]) == (3, 4)  # epochs run
        np.testing.assert_allclose(output[1:], alone[1:], atol=1e-5)

"""Contenders, in this process or in others, timed in turn. It imports neither Keras nor kmmd."""

import ctypes
import json
import os
import platform
import statistics
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, Literal, Protocol

import numpy as np
import psutil

#: The most memory that was in use during the last `first_call`.
_peak_mib = 0.0


def resident_mib(field: Literal["VmRSS", "VmHWM"] = "VmRSS") -> float:
    """The process's memory now or, for "VmHWM", at its highest since `first_call` last began."""
    now = psutil.Process().memory_info().rss / 2**20
    return now if field == "VmRSS" else max(now, _peak_mib)


def first_call(function: Callable[[], Any]) -> tuple[Any, float, float]:
    """The result, the seconds, and the peak memory in MiB over what was in use before."""
    global _peak_mib
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)  # or memory that earlier calls freed would hide this one's
    before = _peak_mib = resident_mib()
    done = threading.Event()

    def watch() -> None:
        global _peak_mib
        while not done.wait(0.005):
            _peak_mib = resident_mib("VmHWM")

    threading.Thread(target=watch, daemon=True).start()
    start = time.perf_counter()
    try:
        result = function()
    finally:
        done.set()
    return result, time.perf_counter() - start, resident_mib("VmHWM") - before


def seconds(function: Callable[[], Any], at_least: float = 0.1) -> float:
    """The median time of a call, over as many calls as fill `at_least` seconds."""
    times: list[float] = []
    while sum(times) < at_least:
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


class Contenders(Protocol):
    about: str

    def ask(self, verb: str, *case: Any) -> Any:
        """With "prepare", a case's result, first time and peak. With "time", its seconds."""


class Local:
    """Contenders in this process. `prepare(case, ...)` makes a function that returns a list."""

    def __init__(self, prepare: Callable[..., Callable[[], Any]], about: str) -> None:
        self.prepare, self.about = prepare, about
        self.ready: dict[str, Callable[[], Any]] = {}

    def ask(self, verb: str, *case: Any) -> Any:
        if verb != "prepare":
            return seconds(self.ready[str(case)])
        self.ready[str(case)] = self.prepare(*case)
        result, taken, peak = first_call(self.ready[str(case)])
        return {"result": summarise(result), "first": taken, "peak": peak}


def serve(prepare: Callable[..., Callable[[], Any]], about: str) -> None:
    """Answer a `Worker`."""
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # libraries print while they compile
    print(json.dumps(about), file=replies)
    local = Local(prepare, about)
    for line in sys.stdin:
        print(json.dumps(local.ask(*json.loads(line))), file=replies)


def summarise(arrays: Sequence[Any]) -> list[list[float]]:
    """Enough of each array to tell whether two contenders agree."""
    return [np.asarray(a).ravel()[:: max(1, a.size // 997)].tolist() for a in arrays]


class Worker:
    """Contenders in the process of a script that calls `serve`."""

    def __init__(self, script: str, python: str = sys.executable, **environment: str) -> None:
        self.process = subprocess.Popen(
            [python, str(Path(__file__).parent / script)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env={**os.environ, "TF_CPP_MIN_LOG_LEVEL": "3", **environment},
        )
        self.about = self._reply()

    def _reply(self) -> Any:
        assert self.process.stdout
        if not (line := self.process.stdout.readline()):
            raise SystemExit(f"The worker {self.process.args!r} stopped.")
        return json.loads(line)

    def ask(self, verb: str, *case: Any) -> Any:
        print(json.dumps([verb, *case]), file=self.process.stdin, flush=True)
        return self._reply()


def hardware() -> str:
    info = Path("/proc/cpuinfo")  # on Linux, `platform` does not know the processor's name
    lines = info.read_text().splitlines() if info.exists() else []
    names = [line.split(":")[1].strip() for line in lines if "model name" in line]
    return f"{names[0] if names else platform.processor()}, {os.cpu_count()} cores"


def table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Print a Markdown table."""
    print()
    for row in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(map(str, row)) + " |", flush=True)

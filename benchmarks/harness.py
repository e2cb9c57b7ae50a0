"""Contenders in processes of their own, timed in turn by one parent. Needs no other package."""

import ctypes
import json
import os
import platform
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any


def resident_mib(field: str) -> float:
    status = Path("/proc/self/status").read_text()
    return int(status.split(f"{field}:")[1].split()[0]) / 1024


def first_call(function: Callable[[], Any]) -> tuple[Any, float, float]:
    """The result, the seconds, and the peak memory in MiB over what was in use before (Linux)."""
    ctypes.CDLL(None).malloc_trim(0)  # or memory that earlier calls freed would hide this one's
    Path("/proc/self/clear_refs").write_text("5")
    before, start = resident_mib("VmRSS"), time.perf_counter()
    result = function()
    return result, time.perf_counter() - start, resident_mib("VmHWM") - before


def seconds(function: Callable[[], Any], at_least: float = 0.1) -> float:
    """The median time of a call, over as many calls as fill `at_least` seconds."""
    times: list[float] = []
    while sum(times) < at_least:
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def serve(prepare: Callable[..., Callable[[], Any]], about: str) -> None:
    """Answer a `Worker`. `prepare(case, ...)` returns a function whose result is a list."""
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # libraries print while they compile
    print(json.dumps(about), file=replies)
    ready: dict[str, Callable[[], Any]] = {}
    for line in sys.stdin:
        verb, *case = json.loads(line)
        if verb == "prepare":
            ready[str(case)] = prepare(*case)
            result, taken, peak = first_call(ready[str(case)])
            reply: Any = {"result": summarise(result), "first": taken, "peak": peak}
        else:
            reply = seconds(ready[str(case)])
        print(json.dumps(reply), file=replies)


def summarise(arrays: Sequence[Any]) -> list[list[float]]:
    """Enough of each array to tell whether two contenders agree."""
    return [a.ravel()[:: max(1, a.size // 997)].tolist() for a in arrays]


class Worker:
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

    def ask(self, *request: Any) -> Any:
        print(json.dumps(request), file=self.process.stdin, flush=True)
        return self._reply()


def hardware() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    name = next((x.split(":")[1].strip() for x in lines if "model name" in x), platform.machine())
    return f"{name}, {os.cpu_count()} cores"


def table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Print a Markdown table."""
    print()
    for row in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(map(str, row)) + " |", flush=True)

"""Fitting attackers side by side. Each is too small to keep several cores busy by itself."""

import contextlib
import functools
import threading
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import joblib
import threadpoolctl
from sklearn.exceptions import ConvergenceWarning

Result = TypeVar("Result")
#: On fewer rows, the time goes into Python, and threads only wait for each other.
LEAST_ROWS = 1500
#: Each thread holds a copy of its fold.
MOST_THREADS = 4

_pools = functools.cache(threadpoolctl.ThreadpoolController)
_filters = threading.Lock()


@contextlib.contextmanager
def alone() -> Iterator[None]:
    """Let one thread at a time call scikit-learn, which swaps Python's warning filters as it works.

    A model that stops before it has converged is scored like any other, so it does not warn.
    """
    with _filters, warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        yield


def run(tasks: Iterable[Callable[[], Result]], *, together: bool) -> Iterator[Result]:
    """The results in order. Tasks are taken up only a few ahead, which bounds the memory.

    No pool's limit is raised, and OpenMP's, as from `OMP_NUM_THREADS`, bounds all threads together.
    """
    cores, pools = joblib.cpu_count() if together else 1, _pools().info()
    openmp = [pool["num_threads"] for pool in pools if pool["user_api"] == "openmp"]
    count = min(cores, MOST_THREADS, *openmp)
    each = max(min([cores, *(pool["num_threads"] for pool in pools)]) // count, 1)
    with _pools().limit(limits=each):
        if count == 1:
            yield from (task() for task in tasks)
            return
        # OpenMP keeps its limit for each thread.
        limit = functools.partial(_pools().limit, limits=each, user_api="openmp")
        pool, pending = ThreadPoolExecutor(count, initializer=limit), deque[Future[Result]]()
        try:
            for task in tasks:
                pending.append(pool.submit(task))
                if len(pending) > 3 * count:
                    yield pending.popleft().result()
            yield from (future.result() for future in pending)
        finally:
            pool.shutdown(cancel_futures=True)

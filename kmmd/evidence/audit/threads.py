"""Fitting attackers side by side. Each is too small to keep several cores busy by itself."""

import functools
import threading
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

import joblib
import threadpoolctl

Result = TypeVar("Result")
#: On fewer rows, the time goes into Python, and threads only wait for each other.
LEAST_ROWS = 1500
#: Each thread holds a copy of its fold.
MOST_THREADS = 4

_pools = functools.cache(threadpoolctl.ThreadpoolController)
_filters = threading.Lock()


def alone(function: Callable[..., Result]) -> Callable[..., Result]:
    """For what uses scikit-learn's `Parallel`, which empties and refills Python's warning filters.

    Two threads that did so at once would leave them empty.
    """

    def call(*args: Any, **kwargs: Any) -> Result:
        with _filters:
            return function(*args, **kwargs)

    return call


def run(tasks: Iterable[Callable[[], Result]], *, together: bool) -> Iterator[Result]:
    """The results in order. Tasks are taken up only a few ahead, which bounds the memory."""
    count = min(joblib.cpu_count(), MOST_THREADS) if together else 1
    each = joblib.cpu_count() // count if together else 1
    with _pools().limit(limits=each):
        if count == 1:
            yield from (task() for task in tasks)
            return
        # OpenMP keeps its limit for each thread.
        limit = functools.partial(_pools().limit, limits=each, user_api="openmp")
        pool, pending = ThreadPoolExecutor(count, initializer=limit), deque[Future[Result]]()
        with warnings.catch_warnings():  # scikit-learn's checks, in threads, leave filters behind
            try:
                for task in tasks:
                    pending.append(pool.submit(task))
                    if len(pending) > 3 * count:
                        yield pending.popleft().result()
                yield from (future.result() for future in pending)
            finally:
                pool.shutdown(cancel_futures=True)

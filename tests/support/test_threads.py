"""The limit that a user has put on threads holds."""

import threading

import pytest
import threadpoolctl

from kmmd.evidence.audit import threads


@pytest.mark.parametrize(("limit", "api"), [(1, None), (2, None), (1, "blas")])
def test_attackers_stay_within_the_limit(limit, api, monkeypatch):
    def task():
        pools = [x for x in threads._pools().info() if api in (None, x["user_api"])]
        return threading.get_ident(), max(pool["num_threads"] for pool in pools)

    monkeypatch.setattr(threads.joblib, "cpu_count", lambda: 32)
    with threadpoolctl.threadpool_limits(limit, api):
        workers, sizes = zip(*threads.run([task] * 8, together=True), strict=True)
    assert set(sizes) == {1}
    assert api == "blas" or len(set(workers)) <= limit

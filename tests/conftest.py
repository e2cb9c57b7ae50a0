import gc
import os
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
# The tests' arrays are small, so their time goes into compiling. XLA aborts on a flag that it does
# not know, but passes over an unknown extra option, so what only some versions have goes there.
os.environ.setdefault(
    "XLA_FLAGS",
    "--xla_backend_optimization_level=0 --xla_llvm_disable_expensive_passes=true "
    "--xla_cpu_parallel_codegen_split_count=1 --xla_backend_extra_options="
    "xla_cpu_disable_new_fusion_emitters=true,xla_cpu_disable_tiled_emitter=true",
)
if "PYTEST_XDIST_WORKER" in os.environ:
    # Every core has a worker already, and OpenMP's and BLAS's threads spin while they wait for one.
    os.environ.setdefault("OMP_NUM_THREADS", "1")
# Importing and tracing make millions of objects that stay, which the collector would keep visiting.
gc.set_threshold(100_000)
os.environ["NO_GCE_CHECK"] = "true"
# TFDS reads this once, when it is imported, which is before any fixture runs.
CACHE = tempfile.TemporaryDirectory(prefix="kmmd-tests-")
os.environ["TFDS_DATA_DIR"] = CACHE.name

settings.register_profile(
    "quick",
    max_examples=20,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")


def pytest_collection_finish():
    gc.freeze()


def pytest_unconfigure():
    CACHE.cleanup()


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("KMMD_TEST_DATA"):
        pytest.skip("KMMD_TEST_DATA does not name a folder with the paper's data sets")
    return Path(os.environ["KMMD_TEST_DATA"])

import os
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
# The tests' arrays are small, so their time goes into compiling. These flags cut that by half.
QUICK_COMPILER = (
    "--xla_backend_optimization_level=0 --xla_llvm_disable_expensive_passes=true "
    "--xla_cpu_parallel_codegen_split_count=1"
)
if "XLA_FLAGS" not in os.environ:
    if os.environ.get("KERAS_BACKEND") == "jax":
        os.environ["XLA_FLAGS"] = f"{QUICK_COMPILER} --xla_cpu_use_fusion_emitters=false"
        import jax

        jax.jit(abs)(1)  # JAX has now read the flags, the last of which TensorFlow would refuse
    os.environ["XLA_FLAGS"] = QUICK_COMPILER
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


def pytest_unconfigure():
    CACHE.cleanup()


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("KMMD_TEST_DATA"):
        pytest.skip("KMMD_TEST_DATA does not name a folder with the paper's data sets")
    return Path(os.environ["KMMD_TEST_DATA"])

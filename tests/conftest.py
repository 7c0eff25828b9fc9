import logging
import os
import tempfile

import hypothesis
import pytest

# Set before JAX starts, and inherited by the commands that tests run.
_CACHE = tempfile.TemporaryDirectory()
os.environ["XDG_CACHE_HOME"] = _CACHE.name
os.environ["JAX_COMPILATION_CACHE_DIR"] = _CACHE.name
os.environ["JAX_PLATFORMS"] = "cpu"
# Two simulated devices, so that every test of the trainer also covers its sharding.
os.environ["JAX_NUM_CPU_DEVICES"] = "2"
# The tests run tiny programs once: compiling them is most of the cost.
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0")

hypothesis.settings.register_profile(
    "quick", max_examples=20, deadline=None, derandomize=True, database=None
)
hypothesis.settings.load_profile("quick")


@pytest.fixture(autouse=True)
def library_logging():
    """The command line takes the logger over, and no test may depend on whether it has run."""
    logger = logging.getLogger("fusion_jax")
    logger.handlers, logger.propagate = [], True
    logger.setLevel(logging.NOTSET)

import os

import hypothesis
import jax

# Two simulated devices, so that every test of the trainer also covers its sharding.
jax.config.update("jax_num_cpu_devices", 2)
# The tests run tiny programs once: compiling them is most of the cost.
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0")

hypothesis.settings.register_profile(
    "quick", max_examples=20, deadline=None, derandomize=True, database=None
)
hypothesis.settings.load_profile("quick")

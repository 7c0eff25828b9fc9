"""What kind of machine computes, where that decides how work is best arranged."""

import jax


def is_one_cpu() -> bool:
    """Then padding costs as much as real work, and picking out rows or ending a loop early little.

    Among several devices, picked rows would have to travel.
    """
    return jax.default_backend() == "cpu" and jax.device_count() == 1

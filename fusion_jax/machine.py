"""What kind of machine computes, where that decides how work is best arranged."""

import functools
from collections.abc import Callable

import jax


def devices() -> list[jax.Device]:
    """Those of every process, in the processes' order."""
    return sorted(jax.devices(), key=lambda device: device.process_index)


def is_one_cpu() -> bool:
    """There it pays to pick out real steps and to end loops early.

    Among several devices picked rows would travel, and an accelerator would wait for its host.
    """
    return [device.platform for device in devices()] == ["cpu"]


def compiled(*static_argnums: int) -> Callable[[Callable], Callable]:
    """`jax.jit` for a whole program. XLA would otherwise use half of a CPU's widest vectors."""
    options = {"xla_cpu_prefer_vector_width": 512}
    return functools.partial(jax.jit, static_argnums=static_argnums, compiler_options=options)

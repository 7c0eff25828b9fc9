"""Several processes on one run. All see the same folder, and the first alone writes to it."""

import re
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils

from fusion_jax.errors import UserError


def join_hosts(coordinator: str, processes: int | None = None, process: int | None = None) -> None:
    """Wait for the other processes. Call it before anything that uses a device.

    Args:
        coordinator: HOST:PORT of process 0, which listens on that address only.
        processes: How many there are. Under Slurm and on a TPU pod, JAX finds this out.
        process: This one's number, from 0. JAX finds it out likewise.
    """
    port = re.fullmatch(r".+:(\d{1,5})", coordinator)
    if not port or not 0 < int(port[1]) < 2**16:
        raise UserError(f"--coordinator is {coordinator!r}: give process 0's HOST:PORT.")
    if processes is not None and process is not None and not 0 <= process < processes:
        raise UserError(f"--process is {process} of {processes}: number the processes from 0.")
    # Otherwise a collective can wait for the very thread that it holds, on a host with few cores.
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    try:
        jax.distributed.initialize(
            coordinator, processes, process, coordinator_bind_address=coordinator
        )
    except ValueError as error:
        raise UserError(f"{error} Give --processes=N and --process=I.") from None


def is_leader() -> bool:
    return jax.process_index() == 0


def agreed(choice: bool) -> bool:
    """The leader's choice, in every process. It returns once all have asked."""
    if jax.process_count() == 1:
        return choice
    return bool(multihost_utils.process_allgather(np.int32(choice))[0])


def by_leader(write: Callable[..., Any], *arguments: Any) -> None:
    """The others wait, before and after, so that none reads a folder that is being changed."""
    agreed(True)
    is_written = False
    try:
        if is_leader():
            write(*arguments)
        is_written = True
    finally:
        is_written = agreed(is_written)
    if not is_written:
        raise UserError("Process 0 could not write the run folder: see its message.")

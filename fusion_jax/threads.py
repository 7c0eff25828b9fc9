"""Work that is spread over the cores by threads, in order and in bounded memory.

Decoders, NumPy and compiled code release the interpreter's lock. Processes would be unsafe to fork
once JAX runs, and to spawn from a script with no `__main__` guard.
"""

import collections
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


def cores() -> int:
    """The number of cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def map_ahead(
    function: Callable[[_Item], _Result], items: Iterable[_Item], threads: int, ahead: int
) -> Iterator[_Result]:
    """Map a function over items in threads, in order, working at most `ahead` items ahead."""
    pool, begun = ThreadPoolExecutor(threads), collections.deque[Future[_Result]]()
    try:
        for item in items:
            begun.append(pool.submit(function, item))
            if len(begun) > ahead:
                yield begun.popleft().result()
        while begun:
            yield begun.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)

"""What all the peers share: their threads, and stand-ins for imports that they never use."""

import importlib.machinery
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from unittest import mock

import threadpoolctl
import torch

from benchmarks.speed.job import Figures, Job, time_calls


def stand_in(*modules: str) -> None:
    for module in modules:
        sys.modules[module] = mock.MagicMock(name=module)


def bare_package(name: str) -> None:
    """Make a package importable without its `__init__`, which would import all its libraries."""
    top, *parts = name.split(".")
    (root,) = importlib.machinery.PathFinder.find_spec(top).submodule_search_locations
    package = ModuleType(name)
    package.__path__ = [str(Path(root, *parts))]
    sys.modules.setdefault(name, package)


@contextmanager
def using_threads(threads: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    with threadpoolctl.threadpool_limits(threads, "blas"):
        yield
    torch.set_num_threads(before)


def time_best_threads(job: Job, work: Callable[[], object]) -> Figures:
    """Small operations can be quicker on one thread, so a peer gets the better of one and all."""
    tries = []
    for threads in {1, job.threads}:
        with using_threads(threads):
            tries.append(time_calls(work, job.seconds) | {"threads": threads})
    return min(tries, key=lambda figures: figures["seconds"])

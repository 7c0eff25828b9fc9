"""tensorly-torch on the tensor-train rows. Its BlockTT cores have the same axes as ours."""

import tltorch
import torch

from benchmarks.speed.job import Figures, Job, check_same
from benchmarks.speed.peer_tools import time_best_threads


def tt_layer(job: Job, implementation: str) -> Figures:
    given = job.load("inputs")
    x, target = torch.tensor(given.pop("x")), torch.tensor(given.pop("target"))
    ranks, out_modes, in_modes, _ = zip(*(core.shape for core in given.values()), strict=True)
    layer = tltorch.FactorizedLinear(
        in_modes,
        out_modes,
        bias=False,
        factorization="blocktt",
        rank=[*ranks, 1],
        implementation=implementation,
    )
    cores = dict(zip(given, layer.weight.factors, strict=True))
    for name, core in cores.items():
        core.data.copy_(torch.tensor(given[name]))

    def step() -> torch.Tensor:
        layer.zero_grad()
        y = layer(x)
        torch.nn.functional.mse_loss(y, target).backward()
        return y.detach()

    found = {"output": step()} | {name: core.grad for name, core in cores.items()}
    return {"difference": check_same(found, job.load("results"))} | time_best_threads(job, step)

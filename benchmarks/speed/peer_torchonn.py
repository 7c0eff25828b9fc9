"""TorchONN on the row that scores an outside MLP on noisy chips.

Its meshes are real, with one phase to an MZI where ours have two, so it simulates less than we do.
"""

import sys

import numpy as np
import torch
from torch import nn

from benchmarks.speed.job import Figures, Job, check_same
from benchmarks.speed.peer_tools import bare_package, stand_in, time_best_threads

stand_in("matplotlib", "matplotlib.pyplot", "mmengine", "mmengine.registry", "torchsummary")
stand_in("mmcv", "mmcv.cnn", "mmcv.cnn.bricks", "matrix_parametrization_cuda")
sys.modules["mmengine.registry"].MODELS.register_module = lambda: lambda layer: layer
for package in ("pyutils", "pyutils.quant", "torchonn", "torchonn.layers", "torchonn.op"):
    bare_package(package)

from torchonn.layers.mzi_linear import MZIBlockLinear  # noqa: E402
from torchonn.layers.utils import partition_chunks  # noqa: E402


def scores(job: Job, chips: int, tile: int, phase_error_rad: float) -> Figures:
    """From the MLP's matrices to phases, and to its accuracy on each chip."""
    weights, rows = (
        {name: torch.tensor(x) for name, x in job.load(part).items()}
        for part in ("mlp", "mlp_rows")
    )
    found = []

    @torch.no_grad()
    def on_chip(error: float) -> nn.Module:
        first, second = (
            _layer(weights[f"{k}/kernel"].T, weights[f"{k}/bias"], tile, error) for k in range(2)
        )
        return nn.Sequential(first, nn.ReLU(), second).requires_grad_(False)

    def work() -> None:
        # Each call draws new phase errors.
        model = on_chip(phase_error_rad)
        found[:] = [(model(rows["x"]).argmax(1) == rows["y"]).float().mean() for _ in range(chips)]

    difference = check_same({"logits": on_chip(0)(rows["x"])}, rows)
    figures = time_best_threads(job, work)
    return figures | {"difference": difference, "mean_accuracy": 100 * float(np.mean(found))}


def _layer(matrix: torch.Tensor, bias: torch.Tensor, tile: int, error: float) -> nn.Module:
    layer = MZIBlockLinear(*matrix.shape[::-1], True, miniblock=(1, 1, tile, tile), mode="phase")
    layer.weight.copy_(partition_chunks(matrix, layer.weight.shape))
    layer.bias.copy_(bias)
    layer.sync_parameters("weight")
    layer.set_phase_variation(error)
    return layer

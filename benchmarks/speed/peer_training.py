"""What the PyTorch training rows share: our batches, our weights and our optimiser step."""

import collections
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from types import SimpleNamespace

import numpy as np
import torch
from torch import nn

from benchmarks.speed.job import Arrays, BenchmarkError, Figures, Job

Batch = dict[str, torch.Tensor]


def load_settings(job: Job, name: str) -> SimpleNamespace:
    return SimpleNamespace(**{key: value.item() for key, value in job.load(name).items()})


def load_batches(job: Job, name: str) -> list[Batch]:
    """Our batches, each cut to its own longest row, since PyTorch needs no fixed shapes."""
    batches: dict[str, Batch] = collections.defaultdict(dict)
    arrays = job.load(name)
    for key, array in arrays.items():
        at, column = key.split("/")
        tensor = torch.tensor(array, dtype=torch.float32 if array.dtype.kind == "f" else torch.long)
        is_words = array.ndim == 2 and array.dtype.kind != "f"
        batches[at][column] = tensor[:, : arrays[f"{key}_length"].max()] if is_words else tensor
    return list(batches.values())


def whole_epoch(job: Job, figures: Figures) -> Figures:
    """Scale the time of a part of Multi30K's epoch, as our side does."""
    fraction = load_settings(job, "translation_settings").fraction
    scaled = {key: figures[key] / fraction for key in ("seconds", "cpu_s")}
    return figures | scaled | {"fraction": fraction}


def copy_linear(layer: nn.Linear, weights: Arrays, name: str) -> nn.Linear:
    layer.weight.data.copy_(torch.tensor(weights[f"{name}/matrix"]))
    layer.bias.data.copy_(torch.tensor(weights[f"{name}/bias"]))
    return layer


def load_pairs(module: nn.Module, pairs: Mapping[str, Sequence[np.ndarray]]) -> None:
    """Set each `<prefix>weight` and `<prefix>bias`."""
    for prefix, pair in pairs.items():
        for name, array in zip(("weight", "bias"), pair, strict=True):
            module.get_parameter(prefix + name).data.copy_(torch.tensor(array))


def copy_lstm(lstm: nn.LSTM, weights: Arrays, name: str) -> nn.LSTM:
    """The gates come in our order. The second bias is frozen, and holds our forget gate's 1."""
    lstm.weight_ih_l0.data.copy_(torch.tensor(weights[f"{name}_input/matrix"]))
    lstm.bias_ih_l0.data.copy_(torch.tensor(weights[f"{name}_input/bias"]))
    lstm.weight_hh_l0.data.copy_(torch.tensor(weights[f"{name}_state/matrix"]))
    lstm.bias_hh_l0.requires_grad_(False).zero_().view(4, -1)[1] = 1
    return lstm


def linear_like(weights: Arrays, name: str) -> nn.Linear:
    return copy_linear(nn.Linear(*weights[f"{name}/matrix"].shape[::-1]), weights, name)


def lstm_like(weights: Arrays, name: str) -> nn.LSTM:
    """It takes (steps, batch, width), which is what the fused kernel works on."""
    gates, inputs = weights[f"{name}_input/matrix"].shape
    return copy_lstm(nn.LSTM(inputs, gates // 4), weights, name)


class Optimiser:
    """Our update: clip the global norm, take a fused AdamW step, and average the parameters."""

    def __init__(self, parameters: Iterable[nn.Parameter], settings: SimpleNamespace) -> None:
        self._settings = settings
        self._parameters = [x for x in parameters if x.requires_grad]
        self._average = [x.detach().clone() for x in self._parameters]
        groups = [
            {"params": [x for x in self._parameters if x.ndim > 1]},
            {"params": [x for x in self._parameters if x.ndim == 1], "weight_decay": 0.0},
        ]
        self._adamw = torch.optim.AdamW(
            groups, settings.learning_rate, weight_decay=settings.weight_decay, fused=True
        )

    def train(self, loss_of: Callable[[Batch], torch.Tensor], batches: Sequence[Batch]) -> None:
        for batch in batches:
            loss = loss_of(batch)
            loss.backward()
            self._step()
        if not math.isfinite(loss.item()):
            raise BenchmarkError("The peer's loss is not finite, so its time means nothing.")

    @torch.no_grad()
    def _step(self) -> None:
        norm = nn.utils.get_total_norm([x.grad for x in self._parameters], foreach=True)
        # The fused kernel divides by this as it goes, which saves clipping a pass of its own.
        self._adamw.grad_scale = (norm / self._settings.clip_norm).clamp(min=1)
        self._adamw.step()
        self._adamw.zero_grad()
        torch._foreach_lerp_(self._average, self._parameters, 1 - self._settings.average)

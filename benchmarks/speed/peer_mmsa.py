"""MMSA's MulT, MISA and Self-MM: importing them without BERT, and giving them our weights.

MMSA's three inputs are our modalities in the order of their names. No model here has dropout.
"""

import contextlib
import functools
import importlib
import importlib.machinery
import json
import sys
from collections.abc import Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
import torch._dynamo  # The optimisers load it, which fails once tqdm has a stand-in.
from torch import nn

from benchmarks.speed.job import Arrays
from benchmarks.speed.peer_tools import bare_package, stand_in
from benchmarks.speed.peer_training import linear_like

_MULT_DROPOUTS = ("attn", "relu", "embed", "res", "output", "text")


def mmsa_class(kind: str, name: str) -> Any:
    """The model or the trainer of this name, for the `kind` `models` or `trains`."""
    if "MMSA.utils" not in sys.modules:
        stand_in("transformers", "MMSA.utils", "tqdm")
        sys.modules["tqdm"].tqdm = contextlib.nullcontext
    group = "multiTask" if name == "SELF_MM" else "singleTask"
    for package in ("MMSA", f"MMSA.{kind}", f"MMSA.{kind}.{group}"):
        bare_package(package)
    module = importlib.import_module(f"MMSA.{kind}.{group}.{name}")
    module.BertTextEncoder, module.ReduceLROnPlateau = Text, _plateau_schedule
    return getattr(module, name)


class Text(nn.Module):
    """Stands in for BERT. It gives the [B, T, D] steps that were last put in `steps`."""

    def __init__(self, **_: Any) -> None:
        super().__init__()
        self.steps = torch.empty(0)

    def forward(self, _: torch.Tensor) -> torch.Tensor:
        return self.steps


def bert_input(lengths: torch.Tensor, steps: int) -> torch.Tensor:
    """The [B, 3, T] tokens, mask and segments, of which the models read only the mask."""
    return (torch.arange(steps) < lengths[:, None]).float()[:, None].expand(-1, 3, -1)


def mult_like(weights: Arrays, names: Sequence[str], heads: int, kernel: int) -> nn.Module:
    """MulT with no causal mask, and with a convolution that keeps the length."""
    inputs = [weights[f"mult/{name}/input/matrix"] for name in names]
    first = f"mult/{names[0]}/from_{names[1]}_"
    sizes = shipped_settings(
        "mult",
        feature_dims=[matrix.shape[1] // kernel for matrix in inputs],
        dst_feature_dim_nheads=(len(inputs[0]), heads),
        nlevels=sum(x.startswith(first) and x.endswith("inner/bias") for x in weights),
        attn_mask=False,
        attn_dropout_a=0.0,
        attn_dropout_v=0.0,
        **{f"{part}_dropout": 0.0 for part in _MULT_DROPOUTS},
        **{f"conv1d_kernel_size_{letter}": kernel for letter in "lav"},
    )
    model, letters = mmsa_class("models", "MULT")(sizes), dict(zip(names, "lav", strict=True))
    for name, letter in letters.items():
        ours, convolution = (
            linear_like(weights, f"mult/{name}/input"),
            getattr(model, f"proj_{letter}"),
        )
        convolution.weight.data.copy_(ours.weight.unflatten(1, (kernel, -1)).mT)
        convolution.bias, convolution.padding = ours.bias, ((kernel - 1) // 2,)
        _copy_stack(getattr(model, f"trans_{letter}_mem"), weights, name, "self")
        for other in letters.keys() - {name}:
            stack = getattr(model, f"trans_{letter}_with_{letters[other]}")
            _copy_stack(stack, weights, name, f"from_{other}")
    model.proj1, model.proj2 = (linear_like(weights, f"mult/{x}") for x in ("inner", "outer"))
    model.out_layer = linear_like(weights, "head/output")
    return model


def misa_like(weights: Arrays, names: Sequence[str], widths: Sequence[int]) -> nn.Module:
    """MISA for inputs of these widths. Its LSTMs are left as they were drawn."""
    sizes = shipped_settings(
        "misa",
        feature_dims=(widths[0], widths[2], widths[1]),
        hidden_size=len(weights["misa/shared/bias"]),
        dropout=0.0,
    )
    model = mmsa_class("models", "MISA")(sizes)
    for name, letter in zip(names, "tva", strict=True):
        for theirs, ours in {
            "project": "project",
            "private": "private",
            "recon": "restore",
        }.items():
            _replace(getattr(model, f"{theirs}_{letter}"), 0, weights, f"misa/{name}/{ours}")
        _copy_norm(getattr(model, f"project_{letter}")[2], weights, f"fusion/{name}_norm")
    _replace(model.shared, 0, weights, "misa/shared")
    _replace(model.fusion, 0, weights, "head/hidden_0")
    _replace(model.fusion, 3, weights, "head/output")
    (layer,) = model.transformer_encoder.layers
    _copy_attention(layer.self_attn, weights, "misa/block/self")
    # Our attention reads the sigmoids less a half.
    layer.self_attn.in_proj_bias.data -= layer.self_attn.in_proj_weight.data.sum(dim=1) / 2
    layer.linear1, layer.linear2 = (
        linear_like(weights, f"misa/block/{x}") for x in ("inner", "outer")
    )
    _copy_norm(layer.norm1, weights, "fusion/block/self_norm")
    _copy_norm(layer.norm2, weights, "fusion/block/inner_norm")
    layer.self_attn.dropout = layer.dropout.p = layer.dropout1.p = layer.dropout2.p = 0.0
    # No loss reads these.
    for unused in (model.sp_discriminator, model.tlayer_norm):
        unused.requires_grad_(False)
    return model


def misa_losses(model: nn.Module) -> dict[str, torch.Tensor]:
    """The trainer's three losses for the model's last batch, by our names and on our scale."""
    trainer = _misa_trainer()
    trainer.model = SimpleNamespace(Model=model)
    rows, width = model.utt_shared_t.shape
    return {
        "similarity": trainer.get_cmd_loss(),
        "difference": trainer.get_diff_loss() * (width / rows) ** 2,
        "reconstruction": trainer.get_recon_loss(),
    }


def shipped_settings(method: str, **changes: Any) -> SimpleNamespace:
    """The settings with which MMSA trains a method on MOSI, with these changes."""
    section = json.loads((_root() / "config" / "config_regression.json").read_text())[method]
    run = {"train_mode": "regression", "dataset_name": "", "device": "cpu"}
    shipped = section["commonParams"] | section["datasetParams"]["mosi"]
    return SimpleNamespace(**shipped | run | changes)


def _plateau_schedule(*arguments: Any, verbose: bool, **options: Any) -> Any:
    """PyTorch no longer takes `verbose`."""
    return torch.optim.lr_scheduler.ReduceLROnPlateau(*arguments, **options)


@functools.cache
def _misa_trainer() -> Any:
    return mmsa_class("trains", "MISA")(shipped_settings("misa"))


@functools.cache
def _root() -> Path:
    return Path(importlib.machinery.PathFinder.find_spec("MMSA").origin).parent


def _replace(parent: nn.Sequential, at: int, weights: Arrays, name: str) -> None:
    parent[at] = linear_like(weights, name)


def _copy_stack(stack: nn.Module, weights: Arrays, target: str, part: str) -> None:
    """One of MulT's Transformers. Our weights already hold its factor of √D on the input."""
    depth = sum(f"mult/{target}/{part}_{k}/inner/bias" in weights for k in range(len(stack.layers)))
    stack.layers, stack.embed_scale = stack.layers[:depth], 1.0
    _copy_norm(stack.layer_norm, weights, f"fusion/{target}_{part}_norm")
    for k, layer in enumerate(stack.layers):
        linears, norms = f"mult/{target}/{part}_{k}", f"fusion/{target}_{part}_{k}"
        kind = "self" if f"{linears}/self_key/matrix" in weights else "source"
        _copy_norm(layer.layer_norms[0], weights, f"{norms}/{kind}_norm")
        _copy_norm(layer.layer_norms[1], weights, f"{norms}/inner_norm")
        layer.fc1, layer.fc2 = (linear_like(weights, f"{linears}/{x}") for x in ("inner", "outer"))
        _copy_attention(layer.self_attn, weights, f"{linears}/{kind}")
        if kind == "source":
            # MMSA gives the source the query's scale and offset, which its keys and values undo.
            norm, width = layer.layer_norms[0], layer.embed_dim
            matrix = layer.self_attn.in_proj_weight.data[width:].div_(norm.weight.data)
            layer.self_attn.in_proj_bias.data[width:] -= matrix @ norm.bias.data


def _copy_attention(attention: nn.Module, weights: Arrays, name: str) -> None:
    parts = [f"{name}_{part}" for part in ("query", "key", "value")]
    matrices = [torch.tensor(weights[f"{part}/matrix"]) for part in parts]
    query, value = (torch.tensor(weights[f"{part}/bias"]) for part in parts[::2])
    attention.in_proj_weight.data.copy_(torch.cat(matrices))
    attention.in_proj_bias.data.copy_(torch.cat([query, torch.zeros_like(query), value]))
    attention.out_proj.load_state_dict(linear_like(weights, f"{name}_output").state_dict())


def _copy_norm(norm: nn.LayerNorm, weights: Arrays, name: str) -> None:
    norm.weight.data.copy_(torch.tensor(weights[f"{name}/scale"]))
    norm.bias.data.copy_(torch.tensor(weights[f"{name}/bias"]))

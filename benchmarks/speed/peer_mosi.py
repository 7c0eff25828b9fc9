"""LMF and TFN on MOSI: MMSA's models, and the same in plain PyTorch.

Both start from our weights and take our batches and our optimiser step, in a bare loop. MMSA's own
trainer would add a data loader and metrics.
"""

import importlib
import importlib.machinery
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import torch
from torch import nn

from benchmarks.speed import peer_training
from benchmarks.speed.job import Arrays, Figures, Job, check_same, time_calls
from benchmarks.speed.peer_tools import bare_package, stand_in, using_threads
from benchmarks.speed.peer_training import Batch, copy_linear, linear_like

_AUDIO_LAYERS = ("audio/mlp_0", "audio/mlp_1", "audio/latent")
_TFN_LAYERS = ("tensor/map", "head/hidden_0", "head/output")


class Plain(nn.Module):
    def __init__(self, weights: Arrays, method: str, dropout: float) -> None:
        super().__init__()
        self.method, self.vectors = method, torch.tensor(weights["vectors"])
        self.lstm = peer_training.lstm_like(weights, "text/forward_0")
        self.text = linear_like(weights, "text/latent")
        audio = _mlp([linear_like(weights, name) for name in _AUDIO_LAYERS])
        self.audio = nn.Sequential(nn.Dropout(dropout), audio)
        if method == "tensor":
            self.head = _mlp([linear_like(weights, name) for name in _TFN_LAYERS])
        else:
            self.text_factor = linear_like(weights, "low_rank/factor_text")
            self.audio_factor = linear_like(weights, "low_rank/factor_audio")
            self.rank_weights = nn.Parameter(torch.tensor(weights["fusion/rank_weights"]))
            self.bias = nn.Parameter(torch.tensor(weights["fusion/bias"]))

    def forward(self, batch: Batch) -> torch.Tensor:
        # Padding and not packing: packed sequences miss the fused kernel.
        states = self.lstm(nn.functional.embedding(batch["text"].T, self.vectors))[0]
        text = self.text(states[batch["text_length"] - 1, torch.arange(states.shape[1])])
        audio = self.audio(batch["audio"])
        if self.method == "tensor":
            audio, text = (nn.functional.pad(z, (0, 1), value=1.0) for z in (audio, text))
            return self.head((audio[:, :, None] * text[:, None]).flatten(1))
        terms = self.audio_factor(audio) * self.text_factor(text)
        return (terms @ self.rank_weights + self.bias)[:, None]

    def as_ours(self, batch: Batch) -> torch.Tensor:
        return self(batch)


class Mmsa(nn.Module):
    """MMSA's model, less its batch norm and with a video of width 0, since we have neither."""

    def __init__(self, weights: Arrays, method: str, dropout: float) -> None:
        super().__init__()
        self.method, self.vectors = method, torch.tensor(weights["vectors"])
        text_out, text_hidden = weights["text/latent/matrix"].shape
        audio_hidden, audio_in = weights["audio/mlp_0/matrix"].shape
        sizes = SimpleNamespace(
            feature_dims=(self.vectors.shape[1], audio_in, 1),
            hidden_dims=(text_hidden, audio_hidden, 0),
            dropouts=(dropout, 0.0, 0.0, 0.0),
            train_mode="regression",
            text_out=text_out,
            rank=len(weights.get("fusion/rank_weights", ())),
            post_fusion_dim=len(weights.get("tensor/map/bias", ())),
        )
        self.model = model = _mmsa_class("TFN" if method == "tensor" else "LMF")(sizes)
        model.video_subnet = model.audio_subnet.norm = nn.Identity()
        peer_training.copy_lstm(model.text_subnet.rnn, weights, "text/forward_0")
        copy_linear(model.text_subnet.linear_1, weights, "text/latent")
        for k, name in enumerate(_AUDIO_LAYERS, 1):
            copy_linear(getattr(model.audio_subnet, f"linear_{k}"), weights, name)
        # MMSA puts the 1 before each latent, and we put it after.
        if method == "tensor":
            for k, name in enumerate(_TFN_LAYERS, 1):
                copy_linear(getattr(model, f"post_fusion_layer_{k}"), weights, name)
            matrix = model.post_fusion_layer_1.weight.data.view(-1, audio_hidden + 1, text_out + 1)
            matrix.copy_(matrix.roll((1, 1), (1, 2)))
            return
        for name in ("text", "audio"):
            ours = linear_like(weights, f"low_rank/factor_{name}").requires_grad_(False)
            factor = torch.cat([ours.bias[:, None], ours.weight], 1)
            getattr(model, f"{name}_factor").data.copy_(factor[..., None])
        model.video_factor.requires_grad_(False).fill_(1)
        model.fusion_weights.data.copy_(torch.tensor(weights["fusion/rank_weights"]))
        model.fusion_bias.data.copy_(torch.tensor(weights["fusion/bias"]))

    def forward(self, batch: Batch) -> torch.Tensor:
        text, audio = nn.functional.embedding(batch["text"], self.vectors), batch["audio"]
        return self.model(text, audio, audio[:, :0])["M"]

    def as_ours(self, batch: Batch) -> torch.Tensor:
        """With no padding, which it would read, and without the two activations that we lack.

        Those are a ReLU on the audio's latent, and in TFN a sigmoid that bounds the output.
        """
        audio = self.model.audio_subnet
        self.model.audio_subnet = _mlp([audio.linear_1, audio.linear_2, audio.linear_3])
        rows = zip(batch["text"], batch["text_length"], batch["audio"], strict=True)
        output = torch.cat([self({"text": x[None, :n], "audio": z[None]}) for x, n, z in rows])
        self.model.audio_subnet = audio
        return torch.logit((output + 3) / 6) if self.method == "tensor" else output


def epoch(job: Job, library: str, method: str, seeds: int) -> Figures:
    """The best of: each seed in turn on one thread or on all, and a thread for each seed."""
    weights = job.load("mosi_weights")
    settings = peer_training.load_settings(job, "mosi_settings")
    batches = peer_training.load_batches(job, "mosi_batches")
    kind = {"plain": Plain, "mmsa": Mmsa}[library]
    models = [kind(weights, method, settings.audio_dropout) for _ in range(seeds)]
    with torch.no_grad():
        output = models[0].eval().as_ours(*peer_training.load_batches(job, "mosi_probe"))
    difference = check_same({"output": output}, job.load("mosi_results"))
    optimisers = [peer_training.Optimiser(x.train().parameters(), settings) for x in models]

    def train(seed: int) -> None:
        def loss(batch: Batch) -> torch.Tensor:
            return nn.functional.l1_loss(models[seed](batch), batch["target"])

        optimisers[seed].train(loss, batches)

    def time_with(workers: int, threads: int) -> Figures:
        with using_threads(threads), ThreadPoolExecutor(workers) as pool:
            figures = time_calls(lambda: list(pool.map(train, range(seeds))), job.seconds, fewest=3)
        return figures | {"threads": threads, "seeds_at_once": workers}

    tries = [time_with(*x) for x in {(1, job.threads), (min(seeds, job.threads), 1)}]
    return min(tries, key=lambda figures: figures["seconds"]) | {"difference": difference}


def _mlp(layers: list[nn.Linear]) -> nn.Sequential:
    return nn.Sequential(*[part for layer in layers for part in (layer, nn.ReLU())][:-1])


def _mmsa_class(name: str) -> type[nn.Module]:
    stand_in("transformers")
    for package in ("MMSA", "MMSA.models", "MMSA.models.singleTask"):
        bare_package(package)
    return getattr(importlib.import_module(f"MMSA.models.singleTask.{name}"), name)

"""Our translation model in plain PyTorch, tuned for the CPU.

It has fused LSTMs, batches cut to their own longest row, only real tokens after the attention, a
loss whose gradient is formed in place, and 16 random bits for each dropout decision. It is not
compiled: `torch.compile` would take longer than the whole benchmark.
"""

import math
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor, nn

from benchmarks.speed import peer_training
from benchmarks.speed.job import Arrays, Figures, Job, check_same, time_calls
from benchmarks.speed.peer_training import Batch

_LSTMS = ("text/forward_0", "text/backward_0", "decoder/lstm")
# The model's constants. The check fails if ours change.
_EMBEDDING_DEVIATION, _FUSED_SCALE, _SHARPNESS = 0.3, 0.15, 4.0
# oneDNN builds a kernel for each shape, so counts of real tokens are rounded up to a few sizes.
_TOKEN_MULTIPLE = 16


class _OneDnnLinear(torch.autograd.Function):
    """PyTorch gives float32 products to MKL, which on some processors is slower than oneDNN."""

    @staticmethod
    def forward(context: Any, x: Tensor, matrix: Tensor, bias: Tensor | None) -> Tensor:
        context.save_for_backward(x, matrix)
        return _onednn(x, matrix, bias)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor, Tensor | None]:
        x, matrix = context.saved_tensors
        rows, flat = x.flatten(0, -2), gradient.flatten(0, -2)
        # The first operand gets copied, so that is the narrower one.
        if rows.shape[1] < flat.shape[1]:
            to_matrix = _onednn(rows.T, flat.T).T
        else:
            to_matrix = _onednn(flat.T, rows.T)
        to_bias = flat.sum(0) if context.needs_input_grad[2] else None
        return _onednn(flat, matrix.T).view(x.shape), to_matrix, to_bias


class _SmoothedLoss(torch.autograd.Function):
    """The mean cross-entropy of the first `real` rows, with label smoothing."""

    @staticmethod
    def forward(context: Any, logits: Tensor, words: Tensor, real: int, smoothing: float) -> Tensor:
        logs, classes = torch.log_softmax(logits, 1), logits.shape[1]
        wanted = logs[torch.arange(real), words[:real]].float().mean()
        loss = -(1 - smoothing) * wanted - smoothing * logs[:real].mean(1).float().mean()
        gradient = torch.softmax(logits, 1, out=logs).sub_(smoothing / classes)
        gradient[torch.arange(real), words[:real]] -= 1 - smoothing
        gradient[real:] = 0
        context.gradient, context.real = gradient, real
        return loss

    @staticmethod
    def backward(context: Any, scale: Tensor) -> tuple[Tensor, None, None, None]:
        return context.gradient.mul_(scale.item() / context.real), None, None, None


class Translator(nn.Module):
    """Sequences are (steps, batch, width). Parameters keep our names."""

    def __init__(self, weights: Arrays, settings: SimpleNamespace, onednn: bool) -> None:
        super().__init__()
        self.settings = settings
        self.product = _OneDnnLinear.apply if onednn else nn.functional.linear
        self.lstms = nn.ModuleDict({x: peer_training.lstm_like(weights, x) for x in _LSTMS})
        self.arrays = nn.ParameterDict(
            {name: torch.tensor(x) for name, x in weights.items() if not name.startswith(_LSTMS)}
        )

    def forward(self, batch: Batch) -> Tensor:
        memory, is_word, fused = self._encode(batch["text"].T, batch["text_length"])
        target, rate = batch["target"].T, self.settings.decoder_dropout
        start = torch.tanh(self._linear("decoder/start", fused))[None]
        steer = self._linear("decoder/steer", fused)
        # Every sentence starts from the end mark, which is also its own last token.
        end = target[batch["target_length"][0] - 1, 0].expand(1, target.shape[1])
        x = self._embed("decoder/embedding", torch.cat([end, target[:-1]]), rate) + steer
        hidden = self.lstms["decoder/lstm"](x, (start, start))[0]
        query = self._linear("decoder/query", hidden).transpose(0, 1)
        scores = _SHARPNESS / math.sqrt(query.shape[-1]) * query @ memory.mT
        read = scores.masked_fill(~is_word.T[:, None], -1e30).softmax(-1) @ memory
        is_real = torch.arange(len(target))[:, None] < batch["target_length"]
        real = is_real.flatten().nonzero()[:, 0]
        kept = nn.functional.pad(real, (0, -len(real) % _TOKEN_MULTIPLE))
        x = torch.cat([hidden + steer, read.transpose(0, 1)], -1).flatten(0, 1)
        x = self._linear("decoder/output_0", self._dropout(x.index_select(0, kept), rate))
        x = x + self._linear("decoder/output_2", self._linear("decoder/output_1", x).relu_())
        x = self._dropout(
            nn.functional.layer_norm(x, x.shape[1:], self.arrays["decoder/scale"]), rate
        )
        logits = self.product(x, self.arrays["decoder/embedding"], self.arrays["decoder/bias"])
        words = target.flatten()[kept]
        return _SmoothedLoss.apply(logits, words, len(real), self.settings.smoothing)

    def gradients(self) -> dict[str, Tensor]:
        found = {name: x.grad for name, x in self.arrays.items()}
        for name, lstm in self.lstms.items():
            found[f"{name}_input/matrix"] = lstm.weight_ih_l0.grad
            found[f"{name}_input/bias"] = lstm.bias_ih_l0.grad
            found[f"{name}_state/matrix"] = lstm.weight_hh_l0.grad
        return found

    def _encode(self, source: Tensor, length: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """What attention reads, as (batch, steps, width), its mask, and the fused vector."""
        x = self._embed("encoder_text/embedding", source, self.settings.source_dropout)
        step, rows = torch.arange(len(source))[:, None], source.shape[1]
        is_word = step < length
        # Packed sequences miss the fused kernel, so each row is reversed within its own length.
        mirror = (
            torch.where(is_word, length - 1 - step, step) * rows + torch.arange(rows)
        ).flatten()

        def reverse(x: Tensor) -> Tensor:
            return x.flatten(0, 1).index_select(0, mirror).view(x.shape)

        forwards = self.lstms["text/forward_0"](x)[0]
        states = torch.cat([forwards, reverse(self.lstms["text/backward_0"](reverse(x))[0])], -1)
        pooled = (states * (is_word / length).to(states.dtype)[..., None]).sum(0)
        memory = (self._linear("text/memory", states) + x).transpose(0, 1)
        return memory, is_word, _FUSED_SCALE * self._dropout(pooled, self.settings.fused_dropout)

    def _linear(self, name: str, x: Tensor) -> Tensor:
        return self.product(x, self.arrays[f"{name}/matrix"], self.arrays.get(f"{name}/bias"))

    def _embed(self, name: str, words: Tensor, dropout: float) -> Tensor:
        table = self.arrays[name]
        x = table.index_select(0, words.flatten()).view(*words.shape, -1)
        if torch.is_autocast_enabled("cpu"):
            x = x.bfloat16()
        return self._dropout(x * (_EMBEDDING_DEVIATION * math.sqrt(table.shape[1])), dropout)

    def _dropout(self, x: Tensor, rate: float) -> Tensor:
        if not self.training:
            return x
        bits = torch.empty(x.numel() // 4, dtype=torch.int64).random_(-(2**63), None)
        keep = bits.view(torch.int16).view(x.shape) >= round((rate - 0.5) * 2**16)
        return x * keep.to(x.dtype).mul_(1 / (1 - rate))


def epoch(job: Job, precision: str, onednn: bool = False) -> Figures:
    """The second of two passes, as on our side. The first builds the kernels."""
    settings = peer_training.load_settings(job, "translation_settings")
    batches = peer_training.load_batches(job, "translation_batches")
    model = Translator(job.load("translation_weights"), settings, onednn)

    def loss(batch: Batch) -> Tensor:
        with torch.autocast("cpu", torch.bfloat16, enabled=precision == "bfloat16"):
            return model(batch)

    ours = job.load("translation_results")
    (value := model.eval()(batches[0])).backward()
    # Rounding can put one input of the ReLU on its other side, which moves a gradient by 1e-3.
    difference = check_same(model.gradients() | {"loss": value.detach()}, ours, tolerance=5e-3)
    # Gradients are compared in float32 alone, where rounding cannot hide a mistake.
    check_same({"loss": loss(batches[0]).detach()}, ours, tolerance=1e-2)
    model.train().zero_grad()
    optimiser = peer_training.Optimiser(model.parameters(), settings)
    figures = time_calls(lambda: optimiser.train(loss, batches), 0, fewest=1)
    return peer_training.whole_epoch(job, figures) | {"difference": difference}


def _onednn(x: Tensor, matrix: Tensor, bias: Tensor | None = None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(x, matrix, bias, "none", [], "")

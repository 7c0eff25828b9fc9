"""Our Transformer in plain PyTorch, from `torch.nn`'s own layers."""

import math
from types import SimpleNamespace

import torch
from torch import Tensor, nn

from benchmarks.speed import peer_training, transformer_weights
from benchmarks.speed.job import Arrays, Figures, Job, check_same, time_calls
from benchmarks.speed.peer_training import Batch
from benchmarks.speed.transformer_weights import Block


def layer_like(block: Block, heads: int, dropout: float = 0.0, **options: object) -> nn.Module:
    """An encoder's or a decoder's layer with our weights, and with dropout only where ours is."""
    attends, (inner, width) = "source_query" in block, block["inner"][0].shape
    kind = nn.TransformerDecoderLayer if attends else nn.TransformerEncoderLayer
    layer = kind(width, heads, inner, dropout, batch_first=True, **{"norm_first": True} | options)
    layer.dropout.p = 0.0
    attentions = {"self": "self_attn"} | ({"source": "multihead_attn"} if attends else {})
    state = {"linear1.": block["inner"], "linear2.": block["outer"]}
    for ours, theirs in attentions.items():
        layer.get_submodule(theirs).dropout = 0.0
        state[f"{theirs}.in_proj_"] = transformer_weights.joined(
            block, ours, "query", "key", "value"
        )
        state[f"{theirs}.out_proj."] = block[f"{ours}_output"]
    state |= {f"norm{k}.": block[f"{x}_norm"] for k, x in enumerate([*attentions, "inner"], 1)}
    peer_training.load_pairs(layer, state)
    return layer


class Translator(nn.Module):
    def __init__(self, weights: Arrays, settings: SimpleNamespace) -> None:
        super().__init__()
        self.settings, (source, target) = settings, transformer_weights.stacks(weights)
        self.encoder, self.decoder = (
            nn.ModuleList(layer_like(x, settings.heads, settings.decoder_dropout) for x in y.blocks)
            for y in (source, target)
        )
        self.norms = nn.ModuleList(nn.LayerNorm(target.embedding.shape[1]) for _ in range(2))
        peer_training.load_pairs(self.norms, {"0.": source.norm, "1.": target.norm})
        self.target_words = nn.Parameter(torch.tensor(target.embedding))
        is_tied = source.embedding is target.embedding
        self.source_words = (
            self.target_words if is_tied else nn.Parameter(torch.tensor(source.embedding))
        )
        self.positions = torch.tensor(weights["positions"])

    def forward(self, batch: Batch) -> Tensor:
        """The [tokens, V] logits of the target's real tokens."""
        is_padding, target = batch["text"] == 0, batch["target"]
        memory = self._embed(self.source_words, batch["text"])
        for layer in self.encoder:
            memory = layer(memory, src_key_padding_mask=is_padding)
        memory = self.norms[0](memory)
        given = nn.functional.pad(target[:, :-1], (1, 0), value=transformer_weights.END)
        x = self._embed(self.target_words, given)
        future = nn.Transformer.generate_square_subsequent_mask(x.shape[1])
        for layer in self.decoder:
            x = layer(x, memory, future, memory_key_padding_mask=is_padding, tgt_is_causal=True)
        return self.norms[1](x[target > 0]) @ self.target_words.T

    def _embed(self, table: Tensor, words: Tensor) -> Tensor:
        x = nn.functional.embedding(words, table) * transformer_weights.SCALE
        x = nn.functional.dropout(x, self.settings.decoder_dropout, self.training)
        return x * math.sqrt(table.shape[1]) + self.positions[: words.shape[1]]


def epoch(job: Job, precision: str) -> Figures:
    """The second of two passes, as on our side. The first builds the kernels."""
    settings = peer_training.load_settings(job, "translation_settings")
    batches = peer_training.load_batches(job, "translation_batches")
    model = Translator(job.load("translation_weights"), settings)

    def loss(batch: Batch, dtype: str = precision) -> Tensor:
        with torch.autocast("cpu", torch.bfloat16, enabled=dtype == "bfloat16"):
            logits, words = model(batch), batch["target"][batch["target"] > 0]
            return nn.functional.cross_entropy(logits, words, label_smoothing=settings.smoothing)

    model.eval()
    found = {"loss": loss(batches[0], "float32").detach()}
    difference = check_same(found, job.load("translation_results"), tolerance=1e-4)
    optimiser = peer_training.Optimiser(model.train().parameters(), settings)
    figures = time_calls(lambda: optimiser.train(loss, batches), 0, fewest=1)
    return peer_training.whole_epoch(job, figures) | {"difference": difference}

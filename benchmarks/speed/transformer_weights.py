"""Our Transformer's weights, block by block, for each peer to load."""

import itertools
from typing import NamedTuple

import numpy as np

from benchmarks.speed.job import Arrays, BenchmarkError, Figures

# The token that ends a sentence and starts the decoder, and the factor on the embeddings beside
# √width. The checks fail if ours change.
END, SCALE = 2, 0.3
# A near tie can fall either way, and each search has its own rule for when a beam is done.
_LEAST_AGREEMENT = 0.8

# A linear layer's matrix and bias, or a norm's scale and bias.
Pair = tuple[np.ndarray, np.ndarray]
Block = dict[str, Pair]


class Stack(NamedTuple):
    """The encoder or the decoder."""

    embedding: np.ndarray
    blocks: list[Block]
    norm: Pair


def stacks(weights: Arrays) -> tuple[Stack, Stack]:
    """The encoder and the decoder. If they share their embeddings, that is one array."""

    def stack(layers: str, module: str, norms: str) -> Stack:
        numbers = itertools.count()
        found = (block(weights, f"{layers}/block_{k}/", f"{module}/{norms}_{k}/") for k in numbers)
        embedding = weights.get(f"{module}/embedding", weights["encoder_text/embedding"])
        norm = weights[f"{module}/norm/scale"], weights[f"{module}/norm/bias"]
        return Stack(embedding, [*itertools.takewhile(bool, found)], norm)

    return stack("text", "encoder_text", "block"), stack("decoder", "decoder", "blocks")


def block(weights: Arrays, *prefixes: str) -> Block:
    """The layers and norms whose names start with a prefix. A missing bias becomes zeros."""
    found = {}
    for name, x in weights.items():
        layer, _, kind = name.rpartition("/")
        if name.startswith(prefixes) and kind in ("matrix", "scale"):
            found[layer.rpartition("/")[2]] = (
                x,
                weights.get(f"{layer}/bias", np.zeros_like(x, shape=len(x))),
            )
    return found


def joined(block: Block, attention: str, *parts: str) -> Pair:
    """Several of an attention's projections as one layer."""
    matrices, biases = zip(*(block[f"{attention}_{part}"] for part in parts), strict=True)
    return np.concatenate(matrices), np.concatenate(biases)


def check_translations(found: list[list[int]], ours: np.ndarray) -> Figures:
    """The share of a peer's sentences, without their end marks, that are ours."""
    same = np.mean([x == y[y > END].tolist() for x, y in zip(found, ours, strict=True)])
    if same < _LEAST_AGREEMENT:
        raise BenchmarkError(f"Only {same:.0%} of the peer's translations are ours.")
    return {"same_translations": float(same)}

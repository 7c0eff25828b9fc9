"""Beam search over a batch, as one compiled loop. A beam of 1 is greedy search."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

_CHUNK = 32


class Hypotheses(NamedTuple):
    """Each row's best sentence, with its end mark if it reached one, and then zeros."""

    tokens: jax.Array
    # The log-probability over length ** length_penalty.
    scores: jax.Array


class _Beams(NamedTuple):
    step: jax.Array
    # All with (batch, beam) as their leading axes.
    state: Any
    last: jax.Array
    tokens: jax.Array
    log_probability: jax.Array
    length: jax.Array
    done: jax.Array


def beam_search(
    advance: Callable[[Any, jax.Array, jax.Array], tuple[Any, jax.Array]],
    state: Any,
    limits: jax.Array,
    *,
    steps: int,
    end: int,
    beam: int = 1,
    length_penalty: float = 1.0,
) -> Hypotheses:
    """The best sentence for each row, of at most `limits` tokens. No limit may exceed `steps`.

    `state` is a tree of (batch, ...) arrays. `advance(state, tokens, step)` takes it with a beam
    axis after the batch's, and the (batch, beam) last tokens, which are `end` at first. It returns
    the next state and (batch, beam, vocabulary) logits.

    A finished sentence keeps its place in the beam, so a row's result depends on that row alone.
    """
    shape, rows = (len(limits), beam), jnp.arange(len(limits))[:, None]

    def extend(beams: _Beams) -> _Beams:
        state, logits = advance(beams.state, beams.last, beams.step)
        choices, words = _likeliest(logits, beam)
        # All that can follow a finished sentence is a zero, at no cost.
        resting = jnp.where(jnp.arange(choices.shape[-1]) == 0, 0, -jnp.inf)[None, None]
        totals = beams.log_probability[..., None] + jnp.where(
            beams.done[..., None], resting, choices
        )
        log_probability, best = jax.lax.top_k(totals.reshape(len(limits), -1), beam)
        parent, choice = jnp.divmod(best, choices.shape[-1])
        token = jnp.where(beams.done[rows, parent], 0, words[rows, parent, choice])
        state, tokens, length, done = jax.tree.map(
            lambda x: x[rows, parent], (state, beams.tokens, beams.length, beams.done)
        )
        step = beams.step + 1
        stops = (token == end) | (step >= limits[:, None]) | jnp.isneginf(log_probability)
        tokens = tokens.at[:, :, beams.step].set(token)
        return _Beams(step, state, token, tokens, log_probability, length + ~done, done | stops)

    first = _Beams(
        step=jnp.zeros((), jnp.int32),
        state=jax.tree.map(lambda x: jnp.repeat(x[:, None], beam, axis=1), state),
        last=jnp.full(shape, end, jnp.int32),
        tokens=jnp.zeros((*shape, steps), jnp.int32),
        # The beams start alike, so only one of them counts.
        log_probability=jnp.full(shape, -jnp.inf, jnp.float32).at[:, 0].set(0),
        length=jnp.zeros(shape, jnp.int32),
        done=jnp.broadcast_to(limits[:, None] <= 0, shape),
    )
    beams = jax.lax.while_loop(lambda x: ~x.done.all() & (x.step < steps), extend, first)
    scores = beams.log_probability / jnp.maximum(beams.length, 1) ** length_penalty
    return Hypotheses(beams.tokens[rows[:, 0], scores.argmax(axis=1)], scores.max(axis=1))


def _likeliest(logits: jax.Array, count: int) -> tuple[jax.Array, jax.Array]:
    """The log-probabilities and numbers of the `count` likeliest words.

    They lie in the `count` chunks with the highest peaks, and a maximum costs far less than a sort.
    """
    *rows, size = logits.shape
    spare = [(0, 0)] * len(rows) + [(0, -size % _CHUNK)]
    chunks = jnp.pad(logits, spare, constant_values=-jnp.inf).reshape(*rows, -1, _CHUNK)
    peaks = chunks.max(axis=-1)
    highest = jax.lax.top_k(peaks, min(count, peaks.shape[-1]))[1]
    kept = jnp.take_along_axis(chunks, highest[..., None], axis=-2).reshape(*rows, -1)
    best, place = jax.lax.top_k(kept, min(count, size))
    words = jnp.take_along_axis(highest, place // _CHUNK, axis=-1) * _CHUNK + place % _CHUNK
    peak = peaks.max(axis=-1, keepdims=True)
    return best - peak - jnp.log(jnp.exp(logits - peak).sum(axis=-1, keepdims=True)), words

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
    """The sentences that are being searched."""

    limit: jax.Array
    # The rest have the beam as their second axis.
    state: Any
    last: jax.Array
    tokens: jax.Array
    log_probability: jax.Array
    length: jax.Array
    done: jax.Array


class _Seats(NamedTuple):
    """The rows that are searched at once, with all that is theirs."""

    rows: jax.Array
    beams: _Beams
    given: Any


def beam_search(
    advance: Callable[[Any, jax.Array, Any, jax.Array], tuple[Any, jax.Array]],
    state: Any,
    limits: jax.Array,
    *,
    given: Any = None,
    steps: int,
    end: int,
    beam: int = 1,
    length_penalty: float = 1.0,
    at_once: int | None = None,
) -> Hypotheses:
    """The best sentence for each row, of at most `limits` tokens. No limit may exceed `steps`.

    `state` and `given` are trees of (batch, ...) arrays. `advance(state, tokens, given, step)`
    takes the state with a beam axis after the batch's, the (batch, beam) last tokens, which are
    `end` at first, and the number of calls before this one. It returns the next state and
    (batch, beam, vocabulary) logits.

    With `at_once`, only so many rows are searched at a time, and the next row takes the place of
    each that ends. A finished sentence keeps its place in its beam, so a row's result depends on
    that row alone.
    """
    count = len(limits)

    def begin(state: Any, limits: jax.Array) -> _Beams:
        return _begin(state, limits, beam, steps, end)

    def extend(beams: _Beams, given: Any, step: jax.Array) -> _Beams:
        return _extend(beams, *advance(beams.state, beams.last, given, step), end)

    if at_once is None or at_once >= count:
        beams, _ = jax.lax.while_loop(
            lambda carry: ~carry[0].done.all(),
            lambda carry: (extend(carry[0], given, carry[1]), carry[1] + 1),
            (begin(state, limits), jnp.int32(0)),
        )
        return _best(beams, length_penalty)

    # Rows with no limit need no search. Past the queue's end is a row that does not exist.
    (queue,) = jnp.nonzero(limits > 0, size=count + 1, fill_value=count)

    def enter(places: jax.Array) -> _Seats:
        rows = queue.at[places].get(mode="clip")
        first, limit, own = jax.tree.map(
            lambda x: jnp.asarray(x).at[rows].get(mode="clip"), (state, limits, given)
        )
        return _Seats(rows, begin(first, jnp.where(rows < count, limit, 0)), own)

    def have_ended(seats: _Seats) -> jax.Array:
        return seats.beams.done.all(axis=1) & (seats.rows < count)

    def hand_over(carry: tuple) -> tuple:
        """Keep the result of one row that has ended, and seat the next in its place."""
        seats, entered, found = carry
        at = have_ended(seats).argmax(keepdims=True)
        best = _best(jax.tree.map(lambda x: x[at], seats.beams), length_penalty)
        found = jax.tree.map(lambda x, y: x.at[seats.rows[at]].set(y), found, best)
        seats = jax.tree.map(lambda x, y: x.at[at].set(y), seats, enter(entered))
        return seats, entered + 1, found

    def take_turn(carry: tuple) -> tuple:
        step, seats, *rest = carry
        seats = seats._replace(beams=extend(seats.beams, seats.given, step))
        return step + 1, *jax.lax.while_loop(
            lambda x: have_ended(x[0]).any(), hand_over, (seats, *rest)
        )

    nothing = Hypotheses(jnp.zeros((count, steps), jnp.int32), jnp.zeros(count))
    first = jnp.int32(0), enter(jnp.arange(at_once)), jnp.array([at_once]), nothing
    return jax.lax.while_loop(lambda x: (x[1].rows < count).any(), take_turn, first)[-1]


def _begin(state: Any, limits: jax.Array, beam: int, steps: int, end: int) -> _Beams:
    shape = len(limits), beam
    return _Beams(
        limit=limits,
        state=jax.tree.map(lambda x: jnp.repeat(x[:, None], beam, axis=1), state),
        last=jnp.full(shape, end, jnp.int32),
        tokens=jnp.zeros((*shape, steps), jnp.int32),
        # The beams start alike, so only one of them counts.
        log_probability=jnp.full(shape, -jnp.inf, jnp.float32).at[:, 0].set(0),
        length=jnp.zeros(shape, jnp.int32),
        done=jnp.broadcast_to(limits[:, None] <= 0, shape),
    )


def _extend(beams: _Beams, state: Any, logits: jax.Array, end: int) -> _Beams:
    count, _, steps = beams.tokens.shape
    rows, (log_probability, parent, token) = jnp.arange(count)[:, None], _likeliest(beams, logits)
    state, tokens, length, done = jax.tree.map(
        lambda x: x[rows, parent], (state, beams.tokens, beams.length, beams.done)
    )
    tokens = jnp.where(jnp.arange(steps)[None, None] == length[..., None], token[..., None], tokens)
    length += ~done
    stops = (token == end) | (length >= beams.limit[:, None]) | jnp.isneginf(log_probability)
    return _Beams(beams.limit, state, token, tokens, log_probability, length, done | stops)


def _best(beams: _Beams, length_penalty: float) -> Hypotheses:
    scores = beams.log_probability / jnp.maximum(beams.length, 1) ** length_penalty
    tokens = beams.tokens[jnp.arange(len(scores)), scores.argmax(axis=1)]
    return Hypotheses(tokens, scores.max(axis=1))


def _likeliest(beams: _Beams, logits: jax.Array) -> tuple[jax.Array, ...]:
    """The log-probability, parent and last word of each row's `beam` likeliest continuations.

    They lie in the `beam` chunks with the highest peaks, and a maximum costs far less than a sort.
    """
    count, beam, size = logits.shape
    padded = jnp.pad(logits, ((0, 0), (0, 0), (0, -size % _CHUNK)), constant_values=-jnp.inf)
    chunks, rows = padded.reshape(count, beam, -1, _CHUNK), jnp.arange(count)[:, None]
    # Without the barrier, XLA would go through the logits again for the peak of the peaks.
    peaks = jax.lax.optimization_barrier(chunks.max(axis=-1))
    peak = peaks.max(axis=-1, keepdims=True)
    normaliser = peak + jnp.log(jnp.exp(logits - peak).sum(axis=-1, keepdims=True))

    def top(logits: jax.Array, words: jax.Array, parent: jax.Array) -> tuple[jax.Array, ...]:
        # All that can follow a finished sentence is a zero, at no cost.
        resting = jnp.where(words == 0, 0, -jnp.inf)
        gain = jnp.where(beams.done[rows, parent, None], resting, logits - normaliser[rows, parent])
        totals = beams.log_probability[rows, parent, None] + gain
        best, place = jax.lax.top_k(totals.reshape(count, -1), beam)
        at, entry = jnp.divmod(place, totals.shape[-1])
        return best, parent[rows, at], jnp.broadcast_to(words, totals.shape)[rows, at, entry]

    every = jnp.broadcast_to(jnp.arange(beam), (count, beam))
    _, parent, chunk = top(peaks, jnp.arange(peaks.shape[-1])[None, None], every)
    words = chunk[..., None] * _CHUNK + jnp.arange(_CHUNK)[None, None]
    return top(chunks[rows, parent, chunk], words, parent)

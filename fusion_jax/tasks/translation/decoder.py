"""An LSTM decoder that the fused vector feeds, with attention over one modality's steps."""

from collections.abc import Callable
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from fusion_jax.config import DecoderConfig
from fusion_jax.data.batching import Padded
from fusion_jax.data.featurisers import PADDING, UNKNOWN
from fusion_jax.data.subwords import END
from fusion_jax.machine import is_one_cpu
from fusion_jax.models import sequences
from fusion_jax.models.embeddings import embed, init_embedding
from fusion_jax.models.layouts import lay_out
from fusion_jax.models.recurrence import LstmState, lstm, lstm_cell
from fusion_jax.noise import Noise
from fusion_jax.substrates import Substrate
from fusion_jax.tasks.base import Context
from fusion_jax.tasks.translation.logits import Logits, Words
from fusion_jax.tasks.translation.search import beam_search

# LSTM states are small, so attention scaled as in a transformer is slow to find its word.
_SHARPNESS = 4.0
# At full size the fused vector drowns the embeddings, and the first epochs go to muting it.
_FUSED_SCALE = 0.15
# Enough hypotheses to fill a CPU. More would only idle while the batch's last sentences end.
_SEARCHED_AT_ONCE = 320
# About as few tokens as a sentence has.
_USUAL_TOKENS = 10
# The bias of a word that is never written. It is a factor in a product, so it must be finite.
_NEVER = -1e30


class _Source(NamedTuple):
    """What attention reads."""

    states: jax.Array
    mask: jax.Array

    def read(self, query: jax.Array) -> jax.Array:
        """The second axis of `query` is time in training, and the beam in a search."""
        return sequences.attend(
            query, self.states, self.states, self.mask, heads=1, sharpness=_SHARPNESS
        )


class _Layers(NamedTuple):
    """The decoder's work at any number of positions. `step` is set inside a search."""

    config: DecoderConfig
    embedding: jax.Array
    scale: jax.Array
    substrate: Substrate
    noise: Noise
    step: jax.Array | None = None

    def gates(self, tokens: jax.Array, steer: jax.Array) -> jax.Array:
        x = self._dropout("tokens", embed(self.embedding, tokens)) + steer
        return self._linear("lstm_input", x, 4 * self.config.width)

    def gate_tables(self, steer: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Each word's share of the gates and each row's, whose sum an exact layer gives."""
        by_word = self.gates(jnp.arange(len(self.embedding))[None], jnp.zeros(()))
        return by_word[0], self.gates(jnp.zeros((1, 1), int), steer) - by_word[:, :1]

    def recurrent(self, hidden: jax.Array, step: jax.Array) -> jax.Array:
        gates = 4 * self.config.width
        return self.substrate.linear("decoder/lstm_state", hidden, gates, bias=None, step=step)

    def features(self, hidden: jax.Array, steer: jax.Array, read: Callable | None) -> jax.Array:
        """What meets the words' embeddings."""
        width, x = self.config.width, hidden + steer
        if read:
            x = jnp.concatenate([x, read(self._linear("query", hidden, width, None))], axis=-1)
        x = self._linear("output_0", self._dropout("read", x), width)
        inner = jax.nn.relu(self._linear("output_1", x, self.config.inner_width))
        x += self._linear("output_2", inner, width)
        scale = jnp.broadcast_to(self.scale, x.shape)
        return self._dropout("output", jax.nn.standardize(x) * scale)

    def _linear(
        self, name: str, x: jax.Array, features: int, bias: float | None = 0.0
    ) -> jax.Array:
        return self.substrate.linear(f"decoder/{name}", x, features, bias=bias, step=self.step)

    def _dropout(self, name: str, x: jax.Array) -> jax.Array:
        return self.noise.dropout(f"decoder/{name}", x, self.config.dropout)


class Decoder(nn.Module):
    """Given the target, the logits of each of its tokens. Given none, the best sentence.

    Attention comes after the LSTM and does not feed back into it, so in training all steps attend
    at once. The output layer is the target embedding, which stays electronic.
    """

    config: DecoderConfig
    words: int
    # The most tokens that any training sentence had.
    longest: int

    @nn.compact
    def __call__(
        self, context: Context, target: Padded | None, substrate: Substrate, noise: Noise
    ) -> Logits | jax.Array:
        width = self.config.width
        embedding = self.param("embedding", init_embedding, (self.words, width))
        bias = self.param("bias", nn.initializers.zeros, (self.words,))
        scale = self.param("scale", nn.initializers.ones, (width,))
        layers = _Layers(self.config, embedding, scale, substrate, noise)
        words = Words(embedding, jnp.asarray(bias))
        fused = _FUSED_SCALE * context.fused
        start = jnp.tanh(substrate.linear("decoder/start", fused, width))
        steer = substrate.linear("decoder/steer", fused, width)[:, None]
        source = self._source(context, substrate)
        if target is not None:
            return _follow(target, layers, words, start, steer, source)
        return _search(*self._limits(context), layers, words, start, steer, source)

    def _source(self, context: Context, substrate: Substrate) -> _Source | None:
        """The text's steps, or else the first sequence's."""
        if not (self.config.attention and context.memories):
            return None
        name = context.text or next(iter(context.memories))
        inputs, states, layout = context.memories[name]
        states = substrate.linear(f"{name}/memory", states, self.config.width)
        if inputs.shape[-1] == self.config.width:
            # A short cut from each source word, which speeds up learning the lexicon.
            states += inputs
        return _Source(layout.unpack(states), layout.mask)

    def _limits(self, context: Context) -> tuple[jax.Array, int]:
        """How many tokens each row may have, and the most of any. An empty source gets none."""
        if context.text is None:
            return jnp.where(context.present, self.longest, 0), self.longest
        mask = context.memories[context.text].layout.mask
        length = mask.sum(axis=1)
        limits = jnp.where(length > 0, jnp.maximum(2 * length + 10, self.longest), 0)
        return limits, max(2 * mask.shape[1] + 10, self.longest)


def _follow(
    target: Padded,
    layers: _Layers,
    words: Words,
    start: jax.Array,
    steer: jax.Array,
    source: _Source | None,
) -> Logits:
    tokens = jnp.pad(jnp.asarray(target.values)[:, :-1], ((0, 0), (1, 0)), constant_values=END)
    tokens = layers.noise.replace("decoder/words", tokens, layers.config.word_dropout, UNKNOWN)
    layout = lay_out(sequences.step_mask(jnp.asarray(target.length), tokens.shape[1]), target.room)
    layers = layers._replace(noise=layers.noise.for_rows(layout.positions))
    steer = layout.pack(jnp.broadcast_to(steer, (*tokens.shape, steer.shape[-1])))
    hidden = lstm(layers.gates(layout.pack(tokens), steer), layout, layers.recurrent, first=start)
    layers.substrate.observe("decoder/lstm_state", hidden)
    read = (lambda query: layout.pack(source.read(layout.unpack(query)))) if source else None
    return Logits(layers.features(hidden, steer, read), layout, words, layers.substrate.precision)


def _search(
    limits: jax.Array,
    steps: int,
    layers: _Layers,
    words: Words,
    start: jax.Array,
    steer: jax.Array,
    source: _Source | None,
) -> jax.Array:
    config, bias = layers.config, words.bias.at[jnp.array([PADDING, UNKNOWN])].set(_NEVER)
    logits = words._replace(bias=bias).projection(layers.substrate.precision, for_loop=True)
    # A search that meets more tokens than there are words looks their gates up.
    by_word, by_row = None, None
    is_long = len(words.bias) < len(limits) * config.beam * _USUAL_TOKENS
    if is_long and layers.substrate.is_exact("decoder/lstm_input"):
        by_word, by_row = layers.gate_tables(steer)

    def advance(
        state: LstmState, tokens: jax.Array, given: tuple, step: jax.Array
    ) -> tuple[LstmState, jax.Array]:
        (steer, by_row, source), now = given, layers._replace(step=step)
        gates = now.gates(tokens, steer) if by_word is None else by_word[tokens] + by_row
        state = lstm_cell(gates + now.recurrent(state[0], step), state[1])
        return state, logits(now.features(state[0], steer, source.read if source else None))

    return beam_search(
        advance,
        (start, start),
        limits,
        given=(steer, by_row, source),
        steps=steps,
        end=END,
        beam=config.beam,
        length_penalty=config.length_penalty,
        at_once=max(_SEARCHED_AT_ONCE // config.beam, 1) if is_one_cpu() else None,
    ).tokens

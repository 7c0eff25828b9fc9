"""An LSTM decoder that the fused vector feeds, with attention over one modality's steps."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from fusion_jax.config import DecoderConfig
from fusion_jax.data.batching import Padded
from fusion_jax.data.featurisers import PADDING, UNKNOWN
from fusion_jax.data.subwords import END
from fusion_jax.models import sequences
from fusion_jax.models.embeddings import embed, init_embedding
from fusion_jax.models.recurrence import lstm, lstm_cell
from fusion_jax.noise import Noise
from fusion_jax.substrates import Substrate
from fusion_jax.tasks.base import Context, Memory
from fusion_jax.tasks.translation.search import beam_search

# LSTM states are small, so attention scaled as in a transformer is slow to find its word.
_SHARPNESS = 4.0
# At full size the fused vector drowns the embeddings, and the first epochs go to muting it.
_FUSED_SCALE = 0.15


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
    ) -> jax.Array:
        config, width = self.config, self.config.width
        embedding = self.param("embedding", init_embedding, (self.words, width))
        bias = self.param("bias", nn.initializers.zeros, (self.words,))
        if target is None:
            bias = jnp.asarray(bias).at[jnp.array([PADDING, UNKNOWN])].set(-jnp.inf)
        scale = self.param("scale", nn.initializers.ones, (width,))
        fused = _FUSED_SCALE * context.fused
        start = jnp.tanh(substrate.linear("decoder/start", fused, width))
        steer = substrate.linear("decoder/steer", fused, width)[:, None]
        memory = self._memory(context, substrate)

        def dropout(name: str, x: jax.Array) -> jax.Array:
            return noise.dropout(f"decoder/{name}", x, config.dropout)

        def gates(tokens: jax.Array, step: jax.Array | None) -> jax.Array:
            x = dropout("tokens", embed(embedding, tokens)) + steer
            return substrate.linear("decoder/lstm_input", x, 4 * width, step=step)

        def recurrent(hidden: jax.Array, step: jax.Array) -> jax.Array:
            return substrate.linear("decoder/lstm_state", hidden, 4 * width, bias=None, step=step)

        def logits(hidden: jax.Array, step: jax.Array | None) -> jax.Array:
            """The second axis of `hidden` is time in training, and the beam in a search."""
            x = hidden + steer
            if memory:
                query = substrate.linear("decoder/query", hidden, width, bias=None, step=step)
                read = sequences.attend(
                    _SHARPNESS * query, memory.states, memory.states, memory.mask, heads=1
                )
                x = jnp.concatenate([x, read], axis=-1)
            x = substrate.linear("decoder/output_0", dropout("read", x), width, step=step)
            inner = substrate.linear("decoder/output_1", x, config.inner_width, step=step)
            x += substrate.linear("decoder/output_2", jax.nn.relu(inner), width, step=step)
            x = dropout("output", jax.nn.standardize(x) * scale[None, None])
            return substrate.electronic(x, embedding) + bias[None, None]

        if target is not None:
            tokens = jnp.pad(
                jnp.asarray(target.values)[:, :-1], ((0, 0), (1, 0)), constant_values=END
            )
            tokens = noise.replace("decoder/words", tokens, config.word_dropout, UNKNOWN)
            mask = sequences.step_mask(jnp.asarray(target.length), tokens.shape[1])
            hidden = lstm(gates(tokens, None), mask, recurrent, first=start)
            substrate.observe("decoder/lstm_state", hidden)
            return logits(hidden, None)

        def advance(state: tuple, tokens: jax.Array, step: jax.Array) -> tuple[tuple, jax.Array]:
            state = lstm_cell(gates(tokens, step) + recurrent(state[0], step), state[1])
            return state, logits(state[0], step)

        limits, steps = self._limits(context)
        return beam_search(
            advance,
            (start, start),
            limits,
            steps=steps,
            end=END,
            beam=config.beam,
            length_penalty=config.length_penalty,
        ).tokens

    def _memory(self, context: Context, substrate: Substrate) -> Memory | None:
        """What attention reads: the text's steps, or else the first sequence's."""
        if not (self.config.attention and context.memories):
            return None
        name = context.text or next(iter(context.memories))
        memory = context.memories[name]
        states = substrate.linear(f"{name}/memory", memory.states, self.config.width)
        if memory.inputs.shape == states.shape:
            # A short cut from each source word, which speeds up learning the lexicon.
            states += memory.inputs
        return memory._replace(states=sequences.zero_padding(states, memory.mask))

    def _limits(self, context: Context) -> tuple[jax.Array, int]:
        """How many tokens each row may have, and the most of any. An empty source gets none."""
        if context.text is None:
            return jnp.where(context.present, self.longest, 0), self.longest
        mask = context.memories[context.text].mask
        length = mask.sum(axis=1)
        limits = jnp.where(length > 0, jnp.maximum(2 * length + 10, self.longest), 0)
        return limits, max(2 * mask.shape[1] + 10, self.longest)

"""The `encoder` section of a config."""

from dataclasses import dataclass, field
from typing import Literal

from fusion_jax.config.types import (
    Count,
    PartSettings,
    Precision,
    Rate,
    Section,
    Size,
    Weight,
)

# These decide what is cached before training, so all the stages of a run share them.
PRETRAINED_FIELDS = (
    "pretrained",
    "tune",
    "tuned_layers",
    "lora_rank",
    "layers",
    "keep_steps",
    "frozen_precision",
)


@dataclass(frozen=True)
class EncoderConfig(Section):
    """How each modality becomes a latent. `encoders.NAME` changes any of these for one modality."""

    kind: str = "auto"
    """The encoder: `mlp`, `lstm`, `bilstm`, `attention` or `transformer`. `auto` is an MLP for
    vectors and a BiLSTM otherwise. An MLP averages a sequence over time first."""
    width: Size = 64
    """The width of the hidden layers, or of each direction of an LSTM."""
    depth: Count = 1
    """The number of hidden, LSTM or attention layers. An MLP ends in one more, linear layer."""
    latent: Size | None = None
    """The width of the last, linear layer. Unset, an MLP's is `width`, and an LSTM or attention
    encoder has none."""
    projection: Size | None = None
    """If set, each step of the input is first mapped to this width."""
    activation: Literal["relu", "gelu", "tanh"] = "relu"
    """An MLP's activation: `relu`, `gelu` or `tanh`."""
    pooling: Literal["last", "mean", "attention"] = "attention"
    """How the steps become one vector: by `attention`, as their `mean`, or as the `last` one."""
    merge: Literal["concat", "transfusion"] = "concat"
    """How a BiLSTM's two directions are joined: by `concat` or by `transfusion`."""
    heads: Size = 2
    """The number of heads of the attention encoder, which has sinusoidal positions, a residual and
    a layer norm."""
    separate_heads: bool = False
    """Give each head its own query, key and value layers, as in the TOMFN paper."""
    embedding: Size = 64
    """The width of learned word embeddings."""
    tune_word_vectors: bool = False
    """Train the word vectors that came from a file or from word2vec."""
    dropout: Rate = 0.2
    """The dropout rate inside the encoder."""
    input_dropout: Rate = 0.1
    """The dropout rate on the encoder's input."""
    input_noise: Weight = 0.0
    """The standard deviation of Gaussian noise that training adds to standardised numbers."""
    word_dropout: Rate = 0.0
    """The share of words that training replaces by the unknown word."""
    modality_dropout: Rate = 0.0
    """The share of training rows from which the modality is left out. See
    docs/compare.md#robustness."""
    settings: PartSettings = field(default_factory=dict)
    """For each kind of encoder, the settings that it declares for itself:
    `encoder.settings.KIND.FIELD`."""
    pretrained: str | None = None
    """A network that text, recordings, pictures or videos go through first: a hub id with an
    optional `@revision`, or a folder. `auto` picks one by the medium. See docs/media.md."""
    tune: Literal["frozen", "lora", "full"] = "frozen"
    """The pretrained layers stay `frozen`, or learn through `lora` adapters, or in `full`."""
    tuned_layers: Size | None = None
    """How many pretrained layers learn, from the highest that is read down. Unset, all do."""
    lora_rank: Size = 8
    """The rank of the LoRA adapter on each matrix of a tuned layer."""
    layers: tuple[Count, ...] = ()
    """The pretrained layers to read, where 0 is the embeddings. Unset, the family chooses. No
    layer above the highest runs."""
    layer_mix: Literal["concat", "mean", "learned"] = "concat"
    """The layers that are read stand side by side (`concat`), or give their `mean`, or a
    weighted mean that is `learned`."""
    keep_steps: bool | None = None
    """Whether the pretrained network gives a sequence, and not the mean of its steps. Unset, it
    does if the encoder, the fusion or the task reads sequences."""
    frozen_precision: Precision = "float32"
    """The precision of the frozen pretrained layers, in training and in prediction."""

"""The `fusion` section of a config."""

from dataclasses import dataclass, field
from typing import Annotated, Literal

from pydantic import Field

from fusion_jax.config.types import (
    PartSettings,
    Positive,
    Rate,
    Section,
    Size,
    Weight,
)


@dataclass(frozen=True)
class FusionConfig(Section):
    """How the latents are joined. docs/fusion.md explains the methods. Each ignores the fields of
    the others."""

    method: str = "concat"
    """The fusion, by its name in `fusion_jax.fusion.METHODS`."""
    width: Size = 64
    """The width of the fused vector."""
    dropout: Rate = 0.1
    """The dropout rate on the fused vector, and on the latents of `tensor` and `low_rank`."""
    unimodal_weight: Weight = 0.0
    """If set, each modality also has a head of its own, whose loss has this weight, and the
    prediction is a weighted sum of all the heads. `late` always has them, at weight 1 if this is 0.
    Translation has none. See docs/runs.md#heads."""
    compression: Annotated[float, Field(gt=0, le=1)] = 0.5
    """The code of a transfusion or Auto-Fusion is at most this share of its input's width."""
    rank: Size = 4
    """The rank of `low_rank` fusion."""
    direct: bool = False
    """Take the output of `low_rank` as the prediction, with no head, as in the LMF paper."""
    factor_learning_rate: Positive | None = None
    """If set, the learning rate of `low_rank`'s factors, unless they are phases."""
    transfusion_weight: Weight = 0.1
    """The weight in the loss of transfusion's Eq. 1, or of Auto-Fusion's reconstruction."""
    transfusion_moves_encoders: bool = False
    """Let the gradient of transfusion's Eq. 1 reach the encoders."""
    target: str | None = None
    """The modality that `adversarial` generates from. Unset, it is the text, as words or vectors,
    or else the first modality."""
    adversarial_weight: Weight = 0.01
    """The weight of the generator's loss in `adversarial` fusion."""
    generator_loss: Literal["minimax", "non_saturating"] = "non_saturating"
    """The generator's loss is `non_saturating`, or `minimax`: the Dynamic Fusion paper's Eq. 2 as
    written, which can diverge."""
    conditional: bool = False
    """Show the discriminator the target's latent too."""
    discriminator_width: Size = 64
    """The width of the discriminator's two hidden layers."""
    discriminator_learning_rate: Positive = 1e-3
    """The learning rate of the discriminator's own Adam."""
    settings: PartSettings = field(default_factory=dict)
    """For each method, the settings that it declares for itself: `fusion.settings.METHOD.FIELD`."""

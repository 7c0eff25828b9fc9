"""The `train` section of a config."""

from dataclasses import dataclass, field
from typing import Literal

from fusion_jax.config.types import (
    Count,
    Positive,
    Precision,
    Rate,
    Section,
    Share,
    Size,
    Weight,
)


@dataclass(frozen=True)
class TrainConfig(Section):
    """How the model is optimised, selected and saved."""

    epochs: Count = 60
    """The most passes over the training rows."""
    batch_size: Size = 32
    """The number of rows in a batch, on all devices together."""
    learning_rate: Positive = 3e-3
    """The peak learning rate of AdamW."""
    muon_learning_rate: Positive | None = None
    """If set, the matrices of dense layers are trained by Muon at this peak rate, and AdamW takes
    only the rest. Its updates are scaled to the size of AdamW's, so that like rates suit both."""
    phase_learning_rate: Positive = 1e-2
    """The peak learning rate of phases and gains."""
    backbone_learning_rate: Positive = 1e-5
    """The peak learning rate of a pretrained network, such as VGG-16, when it is fine-tuned."""
    weight_decay: Weight = 0.01
    """The weight decay of AdamW. Only matrices and cores decay."""
    small_data_rows: Size | None = None
    """If set, `train.weight_decay`, `encoder.input_noise`, `task.label_smoothing` and
    `fusion.unimodal_weight` hold for up to this many training rows, and are halved for each
    doubling beyond. See docs/runs.md#larger-data."""
    clip_norm: Positive = 5.0
    """The gradient is scaled down to at most this norm."""
    average: Rate = 0.98
    """The decay, at each step, of the running average of the parameters, which is what is scored
    and kept. 0 switches it off."""
    precision: Precision = "float32"
    """The precision of matrix products in training. `float32` is true float32 on every device.
    `tensorfloat32` lets a GPU or TPU round the factors. `bfloat16` is mixed precision: see
    docs/scaling.md#large-data-and-models. Scoring is always in float32."""
    select: str | None = None
    """The validation metric that picks the checkpoint, or `loss`, or `last`. Unset, the task
    chooses, as docs/runs.md#selection describes."""
    select_margin: Weight = 0.0
    """If set, the default of `train.select` is the loss, and the latest epoch is kept whose loss,
    summed over the validation rows, is within this of the best. See docs/runs.md#selection."""
    calibrate: bool = False
    """Scale the outputs by a factor that is fitted on the validation rows. A model with unimodal
    heads always does. See docs/runs.md#calibration."""
    refit: bool = False
    """After selection, train again on the training and validation rows together. See
    docs/runs.md#refitting."""
    patience: Size = 20
    """Training stops after this many epochs with no better validation score."""
    length_buckets: Size = 3
    """The most shapes of batch. Each is compiled once."""
    steps_per_dispatch: Size = 64
    """The number of steps in one call of the compiled update. With several shapes of batch it is at
    most 8."""
    checkpoint_seconds: Weight = 30.0
    """The least time between checkpoints, in seconds."""
    score_test: bool = True
    """Score the test split once training ends. Switch it off while you are still choosing."""
    tensorboard: bool = False
    """Also write each epoch's figures for TensorBoard."""
    init_from: str | None = None
    """The folder of a run that the first stage starts from. See
    docs/runs.md#stages-and-starting-from-another-run."""
    distil: Share = 0.0
    """The share of the loss that imitates the first model: the `init_from` run, or else the first
    stage."""
    consistency: Weight = 0.0
    """The weight of R-Drop (Liang et al., 2021), which runs each row twice with different noise
    and adds the mean divergence between the two outputs. It doubles the cost of a step."""
    rank_prior: Weight = 0.0
    """The weight of the prior that learns TT ranks and the fusion rank, times the number of
    training rows."""
    chip: str | None = None
    """If set, each step runs on a chip that is freshly drawn from this preset. See
    docs/photonics.md#chips."""
    chip_errors: dict[str, int | float] = field(default_factory=dict)
    """The settings of the chips that differ from the preset `train.chip`."""
    chip_corrected: bool = False
    """Give the chips of `train.chip` local error correction."""
    schedule: Literal["cosine", "linear", "constant", "inverse_sqrt"] = "cosine"
    """How the learning rate falls after its warm-up."""
    warmup: Share = 0.05
    """The share of the steps over which the learning rate rises from zero."""
    final_rate: Share = 0.02
    """The share of the learning rate at which `cosine` and `linear` end."""
    accumulate: Size = 1
    """The number of batches whose gradients are averaged for each update."""
    remat: bool = False
    """Recompute activations in the backward pass, which trades time for memory."""
    lora_learning_rate: Positive = 5e-4
    """The peak learning rate of the adapters of a pretrained network that is tuned by LoRA."""

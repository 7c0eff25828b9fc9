"""From an encoder's config to its backbone: which network, which layers, and which train."""

import re

from fusion_jax.config import Config, EncoderConfig
from fusion_jax.config.edit import encoder_config
from fusion_jax.config.encoder import PRETRAINED_FIELDS
from fusion_jax.data.dataset import Column, Dataset
from fusion_jax.data.media import vgg
from fusion_jax.data.summary import describe
from fusion_jax.errors import UserError, listing
from fusion_jax.pretrained import Pretrained, load
from fusion_jax.pretrained.backbone import Backbone
from fusion_jax.pretrained.vgg import Vgg

# What `auto` picks. docs/media.md#pretrained-encoders gives the reasons.
DEFAULT_MODELS = {
    "english": "sentence-transformers/all-mpnet-base-v2",
    "text": "FacebookAI/xlm-roberta-base",
    "audio": "openai/whisper-small",
    "image": "facebook/dinov2-small",
}
_MEDIA = {"text": "text", "audio": "audio", "image": "image", "video": "image"}
# These make up a quarter of English speech and writing, and are rare in other languages.
_ENGLISH = re.compile(
    r"the|and|you|that|it|this|with|what|have|are|not|of|to|is|for|my|she|they|be"
)
_LEAST_ENGLISH = 0.1


def choose_backbones(config: Config, dataset: Dataset, needs_steps: bool) -> dict[str, Backbone]:
    """A backbone for each modality that the config gives one.

    Args:
      config: The run's config.
      dataset: The data, with those modalities raw.
      needs_steps: Whether the fusion or the task reads sequences.
    """
    backbones = {}
    for name, column in dataset.modalities.items():
        own, named = encoder_config(config, name), config.encoders.get(name, {})
        if not own.pretrained or column.kind not in _MEDIA:
            _check_needs_none(name, column, named)
            if column.kind == "image" and config.data.media.tune_images:
                backbones[name] = vgg.tuned_backbone(config.data.media)
            continue
        network = load(_default_model(column) if own.pretrained == "auto" else own.pretrained)
        if network.architecture.medium != _MEDIA[column.kind]:
            raise UserError(
                f"{name} holds {describe(column)}, but {network.source} is a model of "
                f"{network.architecture.medium}: set encoders.{name}.pretrained to another, or to "
                "auto."
            )
        wants_steps = needs_steps or own.kind not in ("auto", "mlp")
        keeps_steps = wants_steps if own.keep_steps is None else own.keep_steps
        backbones[name] = _backbone(name, network, own, keeps_steps, column.kind == "video")
    return backbones


def _check_needs_none(name: str, column: Column, named: dict) -> None:
    if column.kind not in _MEDIA and named.get("pretrained") not in (None, "auto"):
        raise UserError(
            f"encoders.{name}.pretrained is set, but {name} holds {describe(column)}: give its "
            "text, recordings, pictures or videos, or unset it."
        )
    default = EncoderConfig()
    given = [x for x in PRETRAINED_FIELDS if x in named and named[x] != getattr(default, x)]
    if given and "pretrained" not in named:
        raise UserError(
            f"encoders.{name}.{given[0]} is for a pretrained encoder, and {name} has none: set "
            f"encoders.{name}.pretrained, or unset it."
        )


def _default_model(column: Column) -> str:
    medium = _MEDIA[column.kind]
    if medium != "text":
        return DEFAULT_MODELS[medium]
    rows = range(0, len(column), 1 + len(column) // 2000)
    words = re.findall(r"[^\W\d]+", " ".join(column.rows[row] for row in rows).lower())
    english = sum(bool(_ENGLISH.fullmatch(word)) for word in words)
    return DEFAULT_MODELS["english" if english > _LEAST_ENGLISH * len(words) else "text"]


def _backbone(
    name: str, network: Pretrained, config: EncoderConfig, keeps_steps: bool, is_video: bool
) -> Backbone:
    architecture, is_tuned = network.architecture, config.tune != "frozen"
    layers = tuple(sorted(set(config.layers))) or architecture.default_layers(is_tuned)
    if keeps_steps and not config.layers:
        # Each further layer would be a further copy of every step.
        layers = (layers[len(layers) // 2],)
    top, place = max(layers), f"encoders.{name}"
    if top > architecture.depth:
        raise UserError(
            f"{place}.layers has {top}, but {network.source} has {architecture.depth} layers: "
            f"choose from 0, the embeddings, to {architecture.depth}."
        )
    if isinstance(architecture, Vgg) and (len(layers) > 1 or not top or config.tune == "lora"):
        raise UserError(
            f"VGG-16 gives one layer and has no LoRA: set {place}.layers to one of 1 to 7, and "
            f"{place}.tune to frozen or full."
        )
    frozen = max(top - (config.tuned_layers or top), 0) if is_tuned else top
    if is_tuned and not frozen <= min(layers) <= top > 0:
        raise UserError(
            f"{place}.layers has {listing(layers)}, but only the states from {frozen} up are there "
            f"when the top layers train: read those, or raise {place}.tuned_layers."
        )
    return Backbone(
        network,
        layers,
        frozen,
        output=("frames" if is_video else "steps") if keeps_steps else "vector",
        lora_rank=config.lora_rank * (config.tune == "lora"),
        precision=config.frozen_precision,
    )

"""English to Portuguese on How2, from text, speech and video: the Dynamic Fusion paper's Table 1.

    fusion-jax train --config=how2:adversarial_svt_attention --config.data.path=how2-300h-v1

A variant's name gives the fusion, the modalities (s, v and t) and whether the decoder attends. The
sizes are the paper's. We hold no copy of How2, so the settings are untuned and there is no score.
With `transformer_` in front, Transformers replace the LSTMs, and gates read speech and video.
The published baselines are lower-cased and unpunctuated: compare them with `bleu_lc_nopunct`.
"""

from typing import Any

from fusion_jax.config import (
    Config,
    CorpusConfig,
    DataConfig,
    EncoderConfig,
    FusionConfig,
    TaskConfig,
    TrainConfig,
)

CONFIG = Config(
    name="how2",
    data=DataConfig(reader="how2", corpus=CorpusConfig(target="pt", subwords=5000)),
    encoder=EncoderConfig(width=256, embedding=256, latent=256, pooling="last", input_dropout=0.2),
    fusion=FusionConfig(width=256),
    task=TaskConfig(kind="translation", label_smoothing=0.1),
    train=TrainConfig(epochs=15, patience=4, batch_size=64, learning_rate=2e-3, length_buckets=8),
)

_MODALITIES = {"st": ("text", "speech"), "svt": ("text", "speech", "video")}
# These sizes and rates are usual for a corpus of 185,000 sentences. They are untuned too.
_TRANSFORMER = {
    "data.corpus.joint_subwords": True,
    "data.corpus.subwords": 8000,
    "encoder.kind": "transformer",
    "encoder.depth": 4,
    "encoder.heads": 4,
    "encoder.pooling": "mean",
    "encoders.video": {"kind": "mlp"},
    "decoder.kind": "transformer",
    "decoder.settings.transformer.depth": 4,
    "decoder.gated_attention": True,
    "decoder.tie_embeddings": True,
    "decoder.dropout": 0.2,
    "train.muon_learning_rate": 4e-3,
    "train.clip_norm": 1.0,
}

VARIANTS: dict[str, dict[str, Any]] = {
    **{
        name: {"data.modalities": (name,), "decoder.attention": False}
        for name in ("text", "speech", "video")
    },
    "text_attention": {"data.modalities": ("text",)},
    **{
        f"{method}_{letters}{'_attention' * attends}": {
            "fusion.method": method,
            "data.modalities": modalities,
            "decoder.attention": attends,
        }
        for method in ("transfusion", "adversarial")
        for letters, modalities in _MODALITIES.items()
        for attends in (False, True)
    },
    **{
        f"transformer_{name}": _TRANSFORMER | {"data.modalities": (name,)}
        for name in ("text", "speech")
    },
    **{
        f"transformer_{method}_{letters}": _TRANSFORMER
        | {"fusion.method": method, "data.modalities": modalities}
        for method in ("concat", "transfusion", "adversarial")
        for letters, modalities in _MODALITIES.items()
    },
}

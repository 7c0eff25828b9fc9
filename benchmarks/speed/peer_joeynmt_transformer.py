"""JoeyNMT's Transformer with our weights, on our batches, and with dropout only where ours is."""

import itertools

import numpy as np
import torch
from torch import nn

from benchmarks.speed import peer_joeynmt, peer_training, transformer_weights
from benchmarks.speed.job import Arrays, Figures, Job, check_same, time_calls, time_once
from benchmarks.speed.peer_joeynmt import END, START, Batch, Model, batch_of, build_model, search
from benchmarks.speed.transformer_weights import Block, Stack

_PROJECTIONS = {"query": "q_layer", "key": "k_layer", "value": "v_layer", "output": "output_layer"}


def epoch(job: Job, precision: str) -> Figures:
    """Time a second epoch in a bare loop, since JoeyNMT's trainer has no bfloat16 on a CPU."""
    settings = peer_training.load_settings(job, "translation_settings")
    model = _build(job.load("translation_weights"), settings.heads, settings.decoder_dropout)
    model.loss_function = ("crossentropy", settings.smoothing)
    batches = [batch_of(**x) for x in peer_training.load_batches(job, "translation_batches")]

    def loss(batch: Batch) -> torch.Tensor:
        with torch.autocast("cpu", torch.bfloat16, enabled=precision == "bfloat16"):
            return model(return_type="loss", **vars(batch))[0] / batch.ntokens

    # It smooths the labels in another way, so our loss is formed from its probabilities.
    logs, words = model.eval()(return_type="loss", **vars(batches[0]))[1].detach(), batches[0].trg
    logs = torch.cat([logs[..., :START], logs[..., END:]], -1)[words >= END]
    ours = nn.functional.cross_entropy(
        logs, words[words >= END] - 1, label_smoothing=settings.smoothing
    )
    difference = check_same({"loss": ours}, job.load("translation_results"))
    optimiser = peer_training.Optimiser(model.train().parameters(), settings)
    figures = time_calls(lambda: optimiser.train(loss, batches), 0, fewest=1)
    return peer_training.whole_epoch(job, figures) | {"difference": difference}


def beam(job: Job, width: int, batch_size: int) -> Figures:
    """Time JoeyNMT's beam search, which has no cache and decodes each prefix at each step."""
    given, found = job.load("beam"), {}
    model = _build(job.load("beam_weights"), int(given["heads"]), 0.0).eval()
    source, lengths = (torch.tensor(given[name]).long() for name in ("text", "text_length"))

    @torch.inference_mode()
    def translate() -> None:
        for rows in lengths.argsort().split(batch_size):
            batch = batch_of(source[rows, : lengths[rows].max()], lengths[rows])
            most = given["translations"].shape[1]
            words = search(model, batch, most, width, 1.0, generate_unk=False)[0]
            found.update(zip(rows.tolist(), words, strict=True))

    figures = time_once(translate)
    sentences = [(x[x > END] - 1).tolist() for _, x in sorted(found.items())]
    return figures | transformer_weights.check_translations(sentences, given["translations"])


def _build(weights: Arrays, heads: int, dropout: float) -> Model:
    source, target = transformer_weights.stacks(weights)

    def section(stack: Stack) -> dict:
        inner, width = stack.blocks[0]["inner"][0].shape
        sizes = {"num_layers": len(stack.blocks), "hidden_size": width, "ff_size": inner}
        embeddings = {"embedding_dim": width, "scale": True}
        others = {"type": "transformer", "layer_norm": "pre", "dropout": dropout}
        return sizes | others | {"num_heads": heads, "embeddings": embeddings}

    config = {"encoder": section(source), "decoder": section(target), "tied_softmax": True}
    config["tied_embeddings"] = source.embedding is target.embedding
    model = build_model(
        config, *(peer_joeynmt.vocabulary(len(x.embedding)) for x in (source, target))
    )
    for table, stack in ((model.src_embed, source), (model.trg_embed, target)):
        rows = [
            1,
            0,
            transformer_weights.END,
            *range(transformer_weights.END, len(stack.embedding)),
        ]
        table.lut.weight.data.copy_(torch.tensor(stack.embedding[rows] * transformer_weights.SCALE))
    # Our end mark is also the start, which must not be predicted twice.
    is_start = torch.arange(len(target.embedding) + 1) == START
    model.decoder.output_layer.bias = nn.Parameter(-30.0 * is_start, requires_grad=False)
    last_norm = np.divide(target.norm, transformer_weights.SCALE)
    peer_training.load_pairs(
        model, {"encoder.layer_norm.": source.norm, "decoder.layer_norm.": last_norm}
    )
    layers = itertools.chain(model.encoder.layers, model.decoder.layers)
    for layer, block in zip(layers, source.blocks + target.blocks, strict=True):
        _load_layer(layer, block)
    for norm in (x for x in model.modules() if isinstance(x, nn.LayerNorm)):
        norm.eps = 1e-5
    return model


def _load_layer(layer: nn.Module, block: Block) -> None:
    attentions = {"self": ("src_src_att", "layer_norm")}
    if "source_query" in block:
        attentions = {
            "self": ("trg_trg_att", "x_layer_norm"),
            "source": ("src_trg_att", "dec_layer_norm"),
        }
    names = {"inner_norm": "layer_norm", "inner": "pwff_layer.0", "outer": "pwff_layer.3"}
    pairs = {f"feed_forward.{theirs}.": block[ours] for ours, theirs in names.items()}
    for ours, (theirs, norm) in attentions.items():
        pairs[f"{norm}."] = block[f"{ours}_norm"]
        pairs |= {f"{theirs}.{y}.": block[f"{ours}_{x}"] for x, y in _PROJECTIONS.items()}
        layer.get_submodule(theirs).dropout.p = 0.0
    layer.feed_forward.pwff_layer[2].p = 0.0
    peer_training.load_pairs(layer, pairs)

"""CTranslate2's beam search, with our Transformer's weights in float32."""

import tempfile
from typing import Any

import ctranslate2
from ctranslate2 import specs

from benchmarks.speed import transformer_weights
from benchmarks.speed.job import Figures, Job, time_calls
from benchmarks.speed.transformer_weights import END, Block, Pair, joined


def beam(job: Job, width: int) -> Figures:
    """The better of one batch at a time on all the threads, and a batch on each thread."""
    given, folder = job.load("beam"), tempfile.mkdtemp(dir=job.folder)
    _spec(job.load("beam_weights"), int(given["heads"])).save(folder)
    sources, found = [[str(x) for x in row[row > 0]] for row in given["text"]], []

    def time_with(batches: int, threads: int) -> Figures:
        translator = ctranslate2.Translator(folder, inter_threads=batches, intra_threads=threads)

        def translate() -> None:
            found[:] = translator.translate_batch(sources, beam_size=width, max_batch_size=32)

        return time_calls(translate, job.seconds, fewest=1) | {"batches_at_once": batches}

    tries = [time_with(*x) for x in {(1, job.threads), (job.threads, 1)}]
    sentences = [[int(word) for word in x.hypotheses[0]] for x in found]
    agreement = transformer_weights.check_translations(sentences, given["translations"])
    return min(tries, key=lambda figures: figures["seconds"]) | agreement


def _spec(weights: dict, heads: int) -> specs.TransformerSpec:
    source, target = transformer_weights.stacks(weights)
    spec = specs.TransformerSpec.from_config((len(source.blocks), len(target.blocks)), heads)
    for theirs, ours in ((spec.encoder, source), (spec.decoder, target)):
        theirs.scale_embeddings = transformer_weights.SCALE * ours.embedding.shape[1] ** 0.5
        theirs.position_encodings.encodings = weights["positions"]
        theirs.layer_norm.gamma, theirs.layer_norm.beta = ours.norm
        for layer, block in zip(theirs.layer, ours.blocks, strict=True):
            _load_layer(layer, block)
    spec.encoder.embeddings[0].weight = source.embedding
    spec.decoder.embeddings.weight = spec.decoder.projection.weight = target.embedding
    spec.register_source_vocabulary([*map(str, range(len(source.embedding)))])
    spec.register_target_vocabulary([*map(str, range(len(target.embedding)))])
    config = spec.config
    config.bos_token = config.eos_token = config.decoder_start_token = str(END)
    config.unk_token, config.layer_norm_epsilon = "1", 1e-5
    spec.validate()
    return spec


def _load_layer(layer: Any, block: Block) -> None:
    def load(part: Any, linears: list[Any], norm: Pair, *pairs: Pair) -> None:
        part.layer_norm.gamma, part.layer_norm.beta = norm
        for linear, pair in zip(linears, pairs, strict=True):
            linear.weight, linear.bias = pair

    own, ffn = layer.self_attention, layer.ffn
    projections = joined(block, "self", "query", "key", "value")
    load(own, own.linear, block["self_norm"], projections, block["self_output"])
    load(ffn, [ffn.linear_0, ffn.linear_1], block["inner_norm"], block["inner"], block["outer"])
    if "source_query" in block:
        pairs = (
            block["source_query"],
            joined(block, "source", "key", "value"),
            block["source_output"],
        )
        load(layer.attention, layer.attention.linear, block["source_norm"], *pairs)

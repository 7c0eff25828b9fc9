"""Our side of the Multi30K rows: the real trainer on a variant of `multi30k`, and `Run.outputs`.

The Transformer is made one that the peers can hold: it has no distance bias, and trains with AdamW
and without R-Drop. Where results are compared, its fused vector is muted.
"""

import dataclasses
import tempfile
from pathlib import Path

import jax
import numpy as np

import fusion_jax
from benchmarks.speed import ours_training
from benchmarks.speed.job import Arrays, Figures, Job, time_calls
from fusion_jax.data import batching, readers
from fusion_jax.data.checks import check_and_split
from fusion_jax.layers import sinusoids
from fusion_jax.models.losses import StepInfo, losses
from fusion_jax.objectives import MODEL_LOSS
from fusion_jax.training.evaluation import Scorer

# Validation and testing are not timed, so a few rows will do.
_HELD_ROWS = 8
_TRANSLATOR_EPOCHS = 3
# A length penalty so strong that the longest beam scores best.
_LONGEST_WINS = 16.0
_PLAIN_TRANSFORMER = {
    "encoder.settings.transformer.distance_bias": False,
    "decoder.settings.transformer.distance_bias": False,
    "train.muon_learning_rate": None,
    "train.learning_rate": 3e-3,
    "train.consistency": 0.0,
}


def epoch(job: Job, data: str, variant: str, fraction: float, precision: str) -> Figures:
    """A whole epoch's time, scaled from that of `fraction` of the training rows."""
    config = _config(data, variant, precision)
    run, dataset, share = _train(job, config, fraction)
    batches = ours_training.timed_batches(run, dataset)
    if not job.has(f"shared_{variant}"):
        _share_with_peers(job, run, batches, share)
        job.save(f"shared_{variant}", {})
    figures = ours_training.epoch_seconds([run])
    targets = [batch.target for batch in batches]
    return figures | {
        "seconds": figures["seconds"] / share,
        "fraction": share,
        "batches": len(batches),
        # A small fraction is worth fewer length buckets, so every side meets more padding.
        "padding": 1 - sum(x.length.sum() for x in targets) / sum(x.values.size for x in targets),
        "gflop": _gflop(run, batches) / share,
    }


def beam(job: Job, data: str, variant: str, width: int, translator: str | None = None) -> Figures:
    """From test2016's text to its translations' subword numbers, with everything compiled."""
    config = _config(data, variant, "bfloat16")
    if not translator:
        # A barely trained model would write sentences of no real length.
        translator = str(job.folder / f"translator_{variant}")
        fusion_jax.train(config, translator, changes={"train.epochs": _TRANSLATOR_EPOCHS})
    run = fusion_jax.load_run(translator, beam=width)
    _mute_fused_vector(run)
    dataset = run.preprocessing.task.adapt(readers.read_configured(config.data))
    rows, outputs = run.rows(dataset, "test"), []
    figures = time_calls(lambda: outputs.append(run.outputs(dataset, rows)), job.seconds, fewest=1)
    examples = ours_training.examples_of(run, dataset)
    text, steps = examples.inputs["text"], _search_steps(run, examples, rows)
    sources = text.take(rows, text.lengths[rows].max())
    given = {"text": sources, "text_length": text.lengths[rows], "heads": config.encoder.heads}
    job.save("beam", given | {"steps": steps, "translations": outputs[-1]})
    job.save("beam_weights", _weights(run))
    lengths = np.count_nonzero(outputs[-1], axis=1)
    return figures | {"mean_length": lengths.mean(), "mean_steps": steps.mean()}


def _search_steps(run: fusion_jax.Run, examples: batching.Examples, rows: np.ndarray) -> np.ndarray:
    """The length of each row's longest beam, or less. The penalty changes only which beam wins."""
    config = fusion_jax.override(run.model.config, {"decoder.length_penalty": _LONGEST_WINS})
    model = dataclasses.replace(run.model, config=config)
    sentences = Scorer(model, examples, rows).ideal_outputs(model, run.variables)
    return np.count_nonzero(sentences, axis=1)


def _config(data: str, variant: str, precision: str) -> fusion_jax.Config:
    changes = {"train.precision": precision, "train.score_test": False, "decoder.beam": 1}
    changes |= {"data.path": data} | (_PLAIN_TRANSFORMER if variant == "transformer" else {})
    return fusion_jax.override(fusion_jax.load_config(f"multi30k:{variant}"), changes)


def _mute_fused_vector(run: fusion_jax.Run) -> None:
    if layer := run.variables.params["layers"].get("decoder/conditioning"):
        layer.update({name: 0 * x for name, x in layer.items()})


def _weights(run: fusion_jax.Run) -> Arrays:
    weights = ours_training.flat(run.variables.params)
    if run.config.decoder.kind != "transformer":
        return weights
    return weights | {"positions": sinusoids(512, run.config.decoder.width)}


def _train(
    job: Job, config: fusion_jax.Config, fraction: float
) -> tuple[fusion_jax.Run, fusion_jax.Dataset, float]:
    """Two epochs on whole batches of rows, spread evenly from the shortest to the longest."""
    whole = readers.read_configured(config.data)
    train, valid, test = check_and_split(whole, config.data).splits
    held = [*valid[:_HELD_ROWS], *test[:_HELD_ROWS]]
    # The vocabularies must be those of all the rows, so the timed run starts from an untrained one.
    untrained = job.folder / f"untrained_{config.decoder.kind}"
    if not (untrained / "results.json").exists():
        everything = _rows_of(whole, [*train, *held])
        fusion_jax.train(config, untrained, data=everything, changes={"train.epochs": 0})
    size, text = config.train.batch_size, whole.modalities["text"].rows
    by_length = sorted(train, key=lambda row: len(text[row]) + len(whole.labels[row]))
    count = min(size * max(1, round(fraction * len(train) / size)), len(train))
    chosen = [by_length[int((at + 0.5) * len(train) / count)] for at in range(count)]
    dataset = _rows_of(whole, [*sorted(chosen), *held])
    folder = Path(tempfile.mkdtemp(dir=job.folder))
    changes = {"train.epochs": 2, "train.init_from": str(untrained), "train.select": "last"}
    run = fusion_jax.train(config, folder, data=dataset, changes=changes)
    return run, dataset, count / len(train)


def _rows_of(whole: fusion_jax.Dataset, rows: list[int]) -> fusion_jax.Dataset:
    text = whole.modalities["text"]
    return fusion_jax.Dataset(
        source=whole.source,
        ids=whole.ids[rows],
        modalities={"text": dataclasses.replace(text, rows=[text.rows[row] for row in rows])},
        labels=whole.labels[rows],
        splits=whole.splits[rows],
        is_tokenised=whole.is_tokenised,
    )


def _share_with_peers(
    job: Job, run: fusion_jax.Run, batches: list[batching.Batch], fraction: float
) -> None:
    """Save the batches and weights, with the first batch's loss and gradients in float32."""
    config = fusion_jax.override(run.config, {"train.precision": "float32"})
    _mute_fused_vector(run)
    model, variables = dataclasses.replace(run.model, config=config), run.variables
    # With no key there is no dropout.
    info = StepInfo(key=None, progress=0.0, training_rows=1)

    def loss(params: dict, batch: batching.Batch) -> jax.Array:
        return losses(model, variables._replace(params=params), batch, info)[0][MODEL_LOSS].mean

    value, gradients = jax.jit(jax.value_and_grad(loss))(variables.params, batches[0])
    settings = {
        "source_dropout": config.encoder.input_dropout,
        "fused_dropout": config.fusion.dropout,
        "decoder_dropout": config.decoder.dropout,
        "fraction": fraction,
        "heads": config.encoder.heads,
        "smoothing": config.task.label_smoothing,
    }
    job.save("translation_results", ours_training.flat(gradients) | {"loss": value})
    job.save("translation_weights", _weights(run))
    job.save("translation_settings", settings | ours_training.optimiser_settings(config))
    job.save("translation_batches", ours_training.batch_arrays(batches))


def _gflop(run: fusion_jax.Run, batches: list[batching.Batch]) -> float:
    """The products of the layers and of the logits on real tokens, forwards and backwards."""
    layers = sum(layer.uses * layer.shape.weights for layer in run.model.layers.values())
    rows = sum(len(batch.target.length) for batch in batches)
    tokens = sum(batch.target.length.sum() for batch in batches)
    return 6e-9 * float(rows * layers + tokens * run.config.decoder.width * run.model.task.outputs)

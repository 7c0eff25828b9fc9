"""Our side of the rows of frozen encoders: the default model and layers of each medium."""

import os
import tempfile
from pathlib import Path

import numpy as np

import fusion_jax
from benchmarks.speed import media
from benchmarks.speed.job import Figures, Job, time_calls, time_once
from fusion_jax import launching, pretrained
from fusion_jax.encoders.pretrained import DEFAULT_MODELS
from fusion_jax.files import CACHE_VARIABLE


def encode(job: Job, data: str, medium: str, fraction: float, precision: str) -> Figures:
    """From texts, samples or pictures in memory to their states. Each call loads the weights."""
    network = _network(job, medium)
    layers = network.architecture.default_layers(tuned=False)
    inputs, found = media.inputs(Path(data), medium, fraction), []

    def work() -> None:
        found[:] = network.encode(inputs, layers, precision)

    figures = time_calls(work, 0, fewest=1)
    job.save("encoder_results", {"means": np.stack([x.mean(axis=0) for x in found])})
    products = sum(network.architecture.cost(max(layers), len(x))[1] for x in found)
    return figures | {"inputs": len(inputs), "gflop": 2e-9 * products}


def from_files(job: Job, data: str, fraction: float) -> Figures:
    """All that `train` does to RAVDESS's recordings before its first step, with an empty cache.

    The time is that for one clip, with its share of the checks, the loading and the compiling.
    """
    os.environ[CACHE_VARIABLE] = tempfile.mkdtemp(dir=job.folder)
    _network(job, "audio")
    clips = media.recordings(Path(data), fraction)
    table = {"voice": [str(x) for x in clips], "label": [x.stem.split("-")[2] for x in clips]}
    config = fusion_jax.load_config("own_data:pretrained")
    config, cache = launching.settle(config, table, {"task.kind": "classification"})
    figures = time_once(lambda: cache.prepared(config))
    backbone = cache.prepared(config).preprocessing.featurisers["voice"].backbone
    return {
        "seconds": figures["seconds"] / len(clips),
        "inputs": len(clips),
        "gflop": 2e-9 * backbone.cost[1],
    }


def _network(job: Job, medium: str) -> pretrained.Pretrained:
    """The default network, downloaded if need be. The peers are told where it is."""
    network = pretrained.load(DEFAULT_MODELS["english" if medium == "text" else medium])
    layers = network.architecture.default_layers(tuned=False)
    job.save("encoder", {"folder": str(network.checkpoint.path), "layers": layers})
    return network

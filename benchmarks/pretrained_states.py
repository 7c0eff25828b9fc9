"""Compare every layer's states with those of `transformers`, for each pretrained family.

    python benchmarks/pretrained_states.py

It downloads about 4 GB of models. Our side takes inputs of uneven length in one batch, from the raw
text, sound or picture. The figure is the largest difference in any layer, as a share of that
layer's largest entry.
"""

import argparse
import re
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

sys.path.insert(0, str(Path(__file__).parents[1]))

from benchmarks.speed import processes
from benchmarks.speed.job import Job
from fusion_jax import pretrained
from fusion_jax.files import cache_folder
from fusion_jax.threads import cores

MODELS = (
    "sentence-transformers/all-MiniLM-L6-v2",
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
    "google-bert/bert-base-uncased",
    "FacebookAI/roberta-base",
    "FacebookAI/xlm-roberta-base",
    "sentence-transformers/all-mpnet-base-v2",
    "openai/whisper-tiny",
    "openai/whisper-small",
    "facebook/wav2vec2-base-960h",
    "wav2vec2-large",
    "hubert-base",
    "hubert-large",
    "google/vit-base-patch16-224",
    "facebook/dinov2-small",
)
LIMIT = 1e-4


def inputs_for(network: pretrained.Pretrained) -> list[Any]:
    """Texts, sounds or pictures of uneven size."""
    rng = np.random.default_rng(0)
    if network.architecture.medium == "text":
        long = " ".join(f"Scene {k} was not BAD, I guess." for k in range(30))
        return ["Fine.", "  Héllo, wörld! 你好 🙂", "I didn't think that it was funny at all", long]
    if network.architecture.medium == "image":
        coarse = [Image.fromarray(rng.integers(256, size=(9, 9, 3), dtype="u1")) for _ in range(3)]
        sizes = (224, 224), (320, 240), (301, 517)
        return [picture.resize(size) for picture, size in zip(coarse, sizes, strict=True)]
    # `transformers` takes only a whole 30 s for Whisper.
    counts = [480_000] if network.family == "whisper" else [7_001, 12_345, 50_000]
    sweeps = [np.sin(np.arange(count) ** 1.3 / 300) * np.hanning(count) for count in counts]
    return [(0.1 * x + rng.normal(0, 0.01, len(x))).astype(np.float32) for x in sweeps]


def difference(name: str, job: Job, peers: Path) -> float:
    def peer(function: str, **options: Any) -> dict[str, Any]:
        entry = f"benchmarks.speed.peer_pretrained:{function}"
        return processes.run_side(entry, options, job, peers)

    network = pretrained.load(name if "/" in name else peer("save_layout", name=name)["folder"])
    inputs, states = inputs_for(network), network.architecture.depth + 1
    job.save("inputs", {str(k): np.asarray(x) for k, x in enumerate(inputs)})
    peer("states", folder=str(network.checkpoint.path), medium=network.architecture.medium)
    shares = []
    found = network.encode(inputs, range(states))
    for ours, theirs in zip(found, job.load("states").values(), strict=True):
        errors = np.abs(np.stack(np.split(ours, states, axis=1)) - theirs)
        shares.append(errors.max(axis=(1, 2)) / np.abs(theirs).max(axis=(1, 2)))
    return float(np.max(shares))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="a regular expression for the models' names")
    parser.add_argument("--peers", type=Path, default=cache_folder() / "peers", help="their venv")
    flags, worst = parser.parse_args(), 0.0
    peers = processes.peers_python(flags.peers)
    with tempfile.TemporaryDirectory() as folder:
        job = Job(Path(folder), cores(), 0)
        for name in filter(re.compile(flags.only).search, MODELS):
            found = difference(name, job, peers)
            print(f"{name}: {found:.1e}", flush=True)
            worst = np.maximum(worst, found)
    if not worst <= LIMIT:
        sys.exit(f"The limit is {LIMIT:.0e}.")


if __name__ == "__main__":
    main()

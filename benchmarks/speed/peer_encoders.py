"""Frozen encoders in `transformers` and ONNX Runtime.

At their best they do our work and no more: batches of like length, no layer above the highest
that is read, and Whisper on a batch's own length, for which its parts are called one by one.
"""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import torch
import transformers
from torch import Tensor, nn

from benchmarks.speed import media
from benchmarks.speed.job import Figures, Job, check_same, time_once

# A batch has about 1,000 to 2,000 steps, which was the fastest.
_BATCH = {"text": 64, "audio": 8, "image": 8}
_HOP, _FRAME = 160, 400
# Padded to 30 s, every clip costs the same, so a few will do.
_PADDED_CLIPS = 4


class Encoder(nn.Module):
    """From a batch and the [B, T] mask of its steps to the mean of each chosen layer's states."""

    def __init__(self, folder: str, medium: str, layers: Sequence[int]) -> None:
        super().__init__()
        self.medium, self.layers = medium, layers
        depth = {"encoder_layers" if medium == "audio" else "num_hidden_layers": max(layers)}
        model = transformers.AutoModel.from_pretrained(folder, **depth)
        self.model = model.encoder if medium == "audio" else model

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        if self.medium == "audio":
            states = self._whisper(x, mask)
        else:
            masks = {"attention_mask": mask} if self.medium == "text" else {}
            output = self.model(x, **masks, output_hidden_states=True)
            states = [*output.hidden_states[:-1], output.last_hidden_state]
        shares = (mask / mask.sum(1, keepdim=True))[:, None].to(states[0].dtype)
        return torch.cat([(shares @ states[k])[:, 0] for k in self.layers], -1).float()

    def _whisper(self, frames: Tensor, mask: Tensor) -> list[Tensor]:
        model, gelu = self.model, nn.functional.gelu
        is_real = mask.repeat_interleave(2, dim=1)[:, None].to(frames.dtype)
        x = gelu(model.conv2(gelu(model.conv1(frames * is_real)) * is_real)).transpose(1, 2)
        states = [x + model.embed_positions.weight[: x.shape[1]]]
        bias = (mask[:, None, None] - 1).to(x.dtype) * 1e9
        for layer in model.layers:
            states.append(layer(states[-1], bias))
        return states


def encode(
    job: Job, data: str, medium: str, fraction: float, precision: str, onnx: bool = False
) -> Figures:
    """One pass over the inputs, after a batch to warm up. Loading the weights is not timed."""
    folder, layers = (x.tolist() for x in job.load("encoder").values())
    inputs, prepare = media.inputs(Path(data), medium, fraction), _preprocessor(folder, medium)
    dtype = getattr(torch, precision)
    model = Encoder(folder, medium, layers).to(dtype).eval().requires_grad_(False)

    def in_pytorch(x: Tensor, mask: Tensor) -> np.ndarray:
        return model(x.to(dtype) if x.is_floating_point() else x, mask).numpy()

    run = _exported(job, model, prepare(inputs[:2])) if onnx else in_pytorch
    means = np.zeros_like(job.load("encoder_results")["means"])
    length = (
        _token_counter(folder) if medium == "text" else lambda xs: [np.asarray(x).size for x in xs]
    )

    def work() -> None:
        order = np.argsort(length(inputs))
        for rows in np.split(order, range(_BATCH[medium], len(order), _BATCH[medium])):
            means[rows] = run(*prepare([inputs[row] for row in rows]))

    run(*prepare(inputs[: _BATCH[medium]]))
    figures = time_once(work)
    tolerance = 1e-3 if precision == "float32" else 0.1
    difference = check_same({"means": means}, job.load("encoder_results"), tolerance)
    return figures | {"difference": difference}


def from_files(job: Job, data: str) -> Figures:
    """The time for one clip, as the manual shows: all of the encoder, on 30 s with the padding."""
    folder = job.load("encoder")["folder"].item()
    extractor = transformers.AutoFeatureExtractor.from_pretrained(folder)
    model = transformers.WhisperModel.from_pretrained(folder).encoder
    clips = media.recordings(Path(data), 1)[: _PADDED_CLIPS + 1]

    @torch.inference_mode()
    def features(clip: Path) -> Any:
        given = extractor(media.read_sound(clip), sampling_rate=16_000, return_tensors="pt")
        return model(**given, output_hidden_states=True).hidden_states

    features(clips.pop())
    return {"seconds": time_once(lambda: [*map(features, clips)])["seconds"] / len(clips)}


def _token_counter(folder: str) -> Callable[[list[str]], list[int]]:
    tokeniser = transformers.AutoTokenizer.from_pretrained(folder)
    return lambda texts: [*map(len, tokeniser(texts)["input_ids"])]


def _preprocessor(folder: str, medium: str) -> Callable[[list], tuple[Tensor, Tensor]]:
    """The function from raw inputs to a batch and its mask."""
    if medium == "text":
        tokeniser = transformers.AutoTokenizer.from_pretrained(folder)
        options = {"padding": True, "return_tensors": "pt", "return_token_type_ids": False}
        return lambda texts: tuple(tokeniser(texts, **options).values())
    if medium == "image":
        processor = transformers.AutoImageProcessor.from_pretrained(folder, backend="pil")
        patch = transformers.AutoConfig.from_pretrained(folder).patch_size

        def patches(pictures: list) -> tuple[Tensor, Tensor]:
            pixels = processor(pictures, return_tensors="pt")["pixel_values"]
            return pixels, torch.ones(len(pixels), 1 + (pixels.shape[-1] // patch) ** 2)

        return patches
    extractor = transformers.AutoFeatureExtractor.from_pretrained(folder)

    def frames(sounds: list) -> tuple[Tensor, Tensor]:
        steps = torch.tensor([-(-len(x) // (2 * _HOP)) for x in sounds])
        most = int(steps.max())
        padding = {"max_length": 2 * most * _HOP + _FRAME, "return_tensors": "pt"}
        mels = extractor(sounds, sampling_rate=16_000, **padding)["input_features"]
        return mels[..., : 2 * most], (torch.arange(most) < steps[:, None]).float()

    return frames


def _exported(job: Job, model: Encoder, example: tuple[Tensor, Tensor]) -> Callable:
    path, names = job.folder / "encoder.onnx", ["x", "mask"]
    steps = {"text": {1: "steps"}, "audio": {2: "frames"}, "image": {}}[model.medium]
    axes = {"x": {0: "rows"} | steps, "mask": {0: "rows", 1: "steps"}}
    torch.onnx.export(model, example, path, input_names=names, dynamic_axes=axes, dynamo=False)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = job.threads
    session = onnxruntime.InferenceSession(path, options)
    return lambda x, mask: session.run(None, {"x": x.numpy(), "mask": mask.numpy()})[0]

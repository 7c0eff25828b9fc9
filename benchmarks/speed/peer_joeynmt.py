"""JoeyNMT's recurrent model, at our sizes, on our batches and subwords.

It cannot compute our function, so nothing is compared. What is the same: both vocabularies, the
embeddings, the BiLSTM, the decoder's LSTM, the output layer tied to the target embedding, the
dropout rates, the label smoothing and the optimiser step. What differs makes it a smaller model: it
has one layer after the attention where we have three, and no fused vector. It gets its cheapest
settings, which are Luong attention and no input feeding, and a bare loop in place of its trainer.
"""

from collections.abc import Callable, Iterator
from types import SimpleNamespace

import numpy as np
import torch

from benchmarks.speed import peer_tools, peer_training
from benchmarks.speed.job import Arrays, BenchmarkError, Figures, Job, time_calls, time_once

peer_tools.stand_in(
    "importlib_metadata",
    "joeynmt.plotting",
    "sentencepiece",
    "subword_nmt",
    "torch.utils.tensorboard",
    "yaml",
)

from joeynmt.batch import Batch  # noqa: E402
from joeynmt.model import Model, build_model  # noqa: E402
from joeynmt.search import search  # noqa: E402
from joeynmt.vocabulary import Vocabulary  # noqa: E402

_MARKS = ("unk", "pad", "bos", "eos")
_UNKNOWN, PAD, START, END = range(len(_MARKS))
_CERTAIN = 1e4


def epoch(job: Job, cheapest: bool = True) -> Figures:
    """If not `cheapest`, as it ships: Bahdanau attention, input feeding and random batches."""
    settings = peer_training.load_settings(job, "translation_settings")
    weights = job.load("translation_weights")
    model = _build(weights, settings.source_dropout, settings.decoder_dropout, cheapest).train()
    model.loss_function = ("crossentropy", settings.smoothing)
    optimiser = peer_training.Optimiser(model.parameters(), settings)
    ours = peer_training.load_batches(job, "translation_batches")
    batches = [batch_of(**x) for x in (ours if cheapest else _regrouped(ours))]

    def loss(batch: Batch) -> torch.Tensor:
        return model(return_type="loss", **vars(batch))[0] / batch.ntokens

    # Choosing the kernel is also its warm-up. A second whole pass would take too long.
    onednn = _choose_lstm_kernel(job, lambda: optimiser.train(loss, batches[:1]))
    figures = time_once(lambda: optimiser.train(loss, batches))
    return peer_training.whole_epoch(job, figures) | {"onednn_lstm": onednn}


def beam(job: Job, width: int, batch_size: int) -> Figures:
    """An untrained model, made to end each sentence at the step at which our last beam ends.

    Its search, like ours, runs until all of a sentence's beams have ended, and then drops it.
    """
    given = job.load("beam")
    model = _build(job.load("beam_weights"), 0.0, 0.0).eval()
    source, source_length, wanted = (
        torch.tensor(given[name]).long() for name in ("text", "text_length", "steps")
    )
    # Longest first, which its encoder needs, and which keeps padding low.
    parts = source_length.argsort(descending=True, stable=True).split(batch_size)
    left = torch.zeros(0)

    def end_on_time(layer: torch.nn.Module, inputs: tuple, logits: torch.Tensor) -> None:
        nonlocal left
        left = left[left > 0] - 1
        logits[:, 0, END] = torch.where(left == 0, _CERTAIN, -_CERTAIN).repeat_interleave(width)

    model.decoder.output_layer.register_forward_hook(end_on_time)

    @torch.inference_mode()
    def translate(rows: torch.Tensor) -> np.ndarray:
        nonlocal left
        left, length = wanted[rows], source_length[rows]
        batch = batch_of(source[rows, : length.max()], length)
        words = search(model, batch, int(left.max()) + 1, width, 1.0, min_output_length=0)[0]
        return (words != PAD).sum(axis=1)

    onednn = _choose_lstm_kernel(job, lambda: translate(parts[-1][-64:]))
    lengths: list[np.ndarray] = []
    figures = time_once(lambda: lengths.extend(map(translate, parts)))
    written = np.concatenate(lengths)
    if not np.array_equal(written, wanted[torch.cat(parts)]):
        raise BenchmarkError("JoeyNMT's search is not as long as ours.")
    return figures | {"mean_steps": written.mean(), "onednn_lstm": onednn}


def _regrouped(batches: list[peer_training.Batch]) -> Iterator[peer_training.Batch]:
    """The same rows, shuffled as its sampler would: it cannot group them by length."""
    rows = [(batch, at) for batch in batches for at in range(len(batch["text"]))]
    order = np.random.default_rng(0).permutation(len(rows))
    for part in np.array_split(order, len(batches)):
        batch, chosen = {}, [rows[number] for number in part]
        for name, length in (("text", "text_length"), ("target", "target_length")):
            batch[length] = torch.stack([x[length][at] for x, at in chosen])
            words = [x[name][at, : x[length][at]] for x, at in chosen]
            batch[name] = torch.nn.utils.rnn.pad_sequence(words, batch_first=True)
        yield batch


def _choose_lstm_kernel(job: Job, sample: Callable[[], object]) -> bool:
    """It calls its LSTM for one step at a time, for which oneDNN's kernel can be the slower."""
    seconds = {}
    for onednn in (True, False):
        torch.backends.mkldnn.enabled = onednn
        seconds[onednn] = time_calls(sample, job.seconds, fewest=2)["seconds"]
    torch.backends.mkldnn.enabled = best = min(seconds, key=seconds.__getitem__)
    return best


def _build(
    ours: Arrays, source_dropout: float, decoder_dropout: float, cheapest: bool = True
) -> Model:
    source_words, source_width = ours["encoder_text/embedding"].shape
    target_words, width = ours["decoder/embedding"].shape
    recurrent = {"type": "recurrent", "rnn_type": "lstm"}
    config = {
        "tied_softmax": True,
        "encoder": {
            **recurrent,
            "embeddings": {"embedding_dim": source_width, "dropout": source_dropout},
            "hidden_size": ours["text/forward_0_state/matrix"].shape[1],
        },
        "decoder": {
            **recurrent,
            "embeddings": {"embedding_dim": width, "dropout": decoder_dropout},
            "hidden_size": width,
            "hidden_dropout": decoder_dropout,
            **({"attention": "luong", "input_feeding": False} if cheapest else {}),
        },
    }
    return build_model(config, vocabulary(source_words), vocabulary(target_words))


def vocabulary(size: int) -> Vocabulary:
    """Make a JoeyNMT vocabulary for `size` subwords of ours, and its own start mark."""
    marks = {f"{mark}_id": at for at, mark in enumerate(_MARKS)}
    marks |= {f"{mark}_token": f"<{mark}>" for mark in _MARKS}
    words = [str(word) for word in range(len(_MARKS), size + 1)]
    return Vocabulary(words, SimpleNamespace(**marks, sep_token=None, lang_tags=[]))


def batch_of(
    text: torch.Tensor,
    text_length: torch.Tensor,
    target: torch.Tensor | None = None,
    target_length: torch.Tensor | None = None,
) -> Batch:
    if target is not None:
        target = torch.nn.functional.pad(_renumber(target), (1, 0), value=START)
    rows, cpu = torch.arange(len(text)), torch.device("cpu")
    batch = Batch(_renumber(text), text_length, None, target, None, rows, cpu, PAD, END)
    if target is not None:
        batch.sort_by_src_length()
    return batch


def _renumber(words: torch.Tensor) -> torch.Tensor:
    """Our numbers start with padding, unknown and end. Its own have a start mark too."""
    return torch.where(words < 2, 1 - words, words + 1)

"""The rows of the benchmark: what each side runs, and the ratio that we hold ourselves to."""

import argparse
import dataclasses
import re
from collections.abc import Sequence
from typing import Any

from benchmarks.speed.job import BenchmarkError
from benchmarks.speed.media import RECORDINGS, SENTENCES, SOURCES

_MOSI, _GLOVE, _MULTI30K = SENTENCES, "mosi/glove.300d.txt.gz", "multi30k"


@dataclasses.dataclass(frozen=True)
class Side:
    """`entry` is `module:function` in this package. It is called with a `Job` and `options`."""

    label: str
    entry: str
    options: dict[str, Any] = dataclasses.field(default_factory=dict)


@dataclasses.dataclass(frozen=True)
class Row:
    """Of several peers, or arrangements of one, the fastest is reported."""

    name: str
    ours: Side
    peers: tuple[Side, ...]
    must: float | None
    aim: float | None
    # The paths within `--data` without which the row is skipped.
    needs: tuple[str, ...] = ()


def select(rows: Sequence[Row], pattern: str) -> list[Row]:
    try:
        chosen = [row for row in rows if re.search(pattern, row.name)]
    except re.error as error:
        raise BenchmarkError(f"{pattern!r} is not a regular expression: {error}.") from None
    if not chosen:
        raise BenchmarkError(f"{pattern!r} matches none of {', '.join(r.name for r in rows)}.")
    return chosen


def all_rows(flags: argparse.Namespace) -> list[Row]:
    groups = _mosi_rows, _baseline_rows, _multi30k_rows, _encoder_rows, _command_rows
    return [
        *_kernel_rows(),
        *map(_chip_row, (32, 1024)),
        *(row for group in groups for row in group(flags)),
    ]


def _kernel_rows() -> list[Row]:
    def ours(function: str, **options: Any) -> Side:
        return Side("ours", f"ours_kernels:{function}", options)

    packings = (
        Side("neurophox, one mesh", "peer_photonics:block_layer", {"in_series": False}),
        Side("neurophox, two meshes", "peer_photonics:block_layer", {"in_series": True}),
    )
    decomposers = tuple(
        Side(peer, f"peer_photonics:{peer}_decomposition")
        for peer in ("interferometer", "neurophox")
    )
    modes = tuple(
        Side(f"tensorly-torch, {mode}", "peer_tensor_train:tt_layer", {"implementation": mode})
        for mode in ("factorized", "reconstructed")
    )
    layer = ours("block_layer", inputs=300, outputs=150, rows=640, size=8)
    return [
        # neurophox's release is half as fast as its repository, so these two targets are doubled.
        Row("mesh_64", ours("mesh", size=64), (Side("neurophox", "peer_photonics:mesh"),), 16, 40),
        Row("svd_blocks_300_150", layer, packings, 8, 20),
        Row("clements_128_of_8", ours("decomposition", count=128, size=8), decomposers, 10, 50),
        Row("clements_64", ours("decomposition", count=1, size=64), decomposers, 10, 50),
        Row("tt_300", ours("tt_layer", modes=[4, 5, 5, 3], rank=8, rows=640), modes, 2, 5),
        Row("tt_1024", ours("tt_layer", modes=[4, 8, 8, 4], rank=8, rows=640), modes, 2, 5),
    ]


def _chip_row(width: int) -> Row:
    work = {"chips": 100, "tile": 8, "phase_error_rad": 0.02}
    ours, peer = (
        Side("ours", "ours_chips:scores", work | {"width": width}),
        Side("TorchONN", "peer_torchonn:scores", work),
    )
    return Row(f"mlp_{width}_on_100_chips", ours, (peer,), 10, 50)


def _mosi_rows(flags: argparse.Namespace) -> list[Row]:
    def row(name: str, method: str, width: int, seeds: int) -> Row:
        work = {"method": method, "seeds": seeds}
        files = {"data": flags.data / _MOSI, "word_vectors": flags.data / _GLOVE}
        peers = tuple(
            Side(label, "peer_mosi:epoch", work | {"library": library})
            for label, library in {"MMSA": "mmsa", "PyTorch": "plain"}.items()
        )
        ours = Side("ours", "ours_mosi:epoch", work | files | {"width": width})
        return Row(name, ours, peers, 2, 4, (_MOSI, _GLOVE))

    return [
        row("mosi_lmf_64", "low_rank", 64, 1),
        row("mosi_lmf_128", "low_rank", 128, 1),
        row("mosi_tfn_128", "tensor", 128, 1),
        row("mosi_lmf_128_5_seeds", "low_rank", 128, 5),
        row("mosi_tfn_128_5_seeds", "tensor", 128, 5),
    ]


def _baseline_rows(flags: argparse.Namespace) -> list[Row]:
    def row(method: str) -> Row:
        ours = Side("ours", "ours_baselines:epoch", {"data": flags.data / _MOSI, "method": method})
        peer = Side("MMSA", "peer_baselines:epoch", {"method": method})
        return Row(f"{method}_epoch", ours, (peer,), 2, 4, (_MOSI,))

    return [row("mult"), row("misa")]


def _multi30k_rows(flags: argparse.Namespace) -> list[Row]:
    data, needs = {"data": flags.data / _MULTI30K}, (_MULTI30K,)

    def epoch(variant: str, precision: str) -> Side:
        options = {"variant": variant, "precision": precision, "fraction": flags.fraction}
        return Side("ours", "ours_translation:epoch", data | options)

    def search(variant: str, **options: Any) -> Side:
        return Side(
            "ours", "ours_translation:beam", data | {"variant": variant, "width": 5} | options
        )

    def peer(label: str, module: str, **options: Any) -> tuple[Side, ...]:
        return (Side(label, f"peer_{module}:epoch", options),)

    def joey_search(module: str, *sizes: int) -> tuple[Side, ...]:
        return tuple(
            Side(f"JoeyNMT, batches of {x}", f"peer_{module}:beam", {"width": 5, "batch_size": x})
            for x in sizes
        )

    single, half = {"precision": "float32"}, {"precision": "bfloat16"}
    lstm, transformer = epoch("text", "float32"), epoch("transformer", "bfloat16")
    plain = peer("PyTorch", "translation", **single)
    plain += peer("PyTorch, oneDNN products", "translation", **single, onednn=True)
    usual = peer("JoeyNMT as it ships", "joeynmt", cheapest=False)
    joey_half = peer("JoeyNMT in bfloat16", "joeynmt_transformer", **half)
    joey_single = peer("JoeyNMT as it ships", "joeynmt_transformer", **single)
    lstm_search = search("text", translator=flags.translator)
    ctranslate2 = (Side("CTranslate2", "peer_ctranslate2:beam", {"width": 5}),)
    return [
        Row(*row, needs)
        for row in [
            ("multi30k_joeynmt", lstm, peer("JoeyNMT", "joeynmt"), 2, 4),
            ("multi30k_joeynmt_default", lstm, usual, None, 10),
            ("multi30k_float32", lstm, plain, 0.9, 2),
            (
                "multi30k_bfloat16",
                epoch("text", "bfloat16"),
                peer("PyTorch", "translation", **half),
                None,
                2,
            ),
            ("beam_5_test2016", lstm_search, joey_search("joeynmt", 64, 256), 2, 4),
            ("transformer_joeynmt", transformer, joey_half, 2, 4),
            ("transformer_joeynmt_default", transformer, joey_single, 2, None),
            ("transformer_pytorch", transformer, peer("PyTorch", "transformer", **half), None, 2),
            (
                "transformer_beam_joeynmt",
                search("transformer"),
                joey_search("joeynmt_transformer", 32),
                2,
                4,
            ),
            ("transformer_beam_ctranslate2", search("transformer"), ctranslate2, None, 1),
        ]
    ]


def _encoder_rows(flags: argparse.Namespace) -> list[Row]:
    data, rows = {"data": flags.data, "fraction": flags.fraction}, []
    for medium, source in SOURCES.items():
        for precision, must in {"float32": 2, "bfloat16": 1}.items():
            work, name = data | {"medium": medium, "precision": precision}, f"{medium}_{precision}"
            ours = Side("ours", "ours_encoders:encode", work)
            peer = Side("transformers", "peer_encoders:encode", work)
            rows.append(Row(name, ours, (peer,), must, 2, (source,)))
            if precision == "float32":
                onnx = Side("ONNX Runtime", "peer_encoders:encode", work | {"onnx": True})
                rows.append(Row(f"{name}_onnx", ours, (onnx,), None, 2, (source,)))
    ours = Side("ours", "ours_encoders:from_files", data)
    peer = Side("transformers as it ships", "peer_encoders:from_files", {"data": flags.data})
    return [*rows, Row("ravdess_files_to_whisper", ours, (peer,), 10, 30, (RECORDINGS,))]


def _command_rows(flags: argparse.Namespace) -> list[Row]:
    mosi, glove = str(flags.data / _MOSI), str(flags.data / _GLOVE)

    def sides(config: str, warm: bool, least: float, script: str, *words: str) -> tuple:
        changes = {"data.path": mosi} | ({"data.word_vectors": glove} if glove in words else {})
        ours = {"config": config, "changes": changes, "warm": warm, "least": least}
        theirs = {"module": script, "arguments": [mosi, *words], "least": least}
        peer = Side("PyTorch", "whole_commands:script", theirs)
        return Side("ours", "whole_commands:train", ours), (peer,)

    tuning = "script_finetune", "sentence-transformers/all-mpnet-base-v2", "86.5"
    return [
        Row(
            "lmf_command_cold",
            *sides("mosi:lmf", False, 70, "script_lmf", glove),
            1,
            2,
            (_MOSI, _GLOVE),
        ),
        Row(
            "lmf_command_warm",
            *sides("mosi:lmf", True, 70, "script_lmf", glove),
            2,
            4,
            (_MOSI, _GLOVE),
        ),
        Row("mosi_text_to_86.5", *sides("mosi:pretrained", False, 86.5, *tuning), 1.5, 3, (_MOSI,)),
    ]

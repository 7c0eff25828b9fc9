"""The speed benchmark's harness. No peer is installed, and nothing is timed."""

import ast
import json
from pathlib import Path

import numpy as np
import pytest

from benchmarks import accelerator, run
from benchmarks.speed import processes, report, rows
from benchmarks.speed.job import BenchmarkError, Job, check_same


@pytest.fixture
def calls(monkeypatch):
    """The sides that ran. Ours takes 2 s, a peer 6 s, and one with oneDNN products 5 s."""
    seen = []

    def run_side(entry, options, job, peers):
        seen.append(entry.removeprefix("benchmarks.speed."))
        if options.get("in_series"):
            raise BenchmarkError("output differs from ours")
        if "matmul" in entry:
            return {"seconds": 0.02, "gflops": 200.0}
        if peers:
            return {"seconds": 5.0 if options.get("onednn") else 6.0, "peak_mb": 300.0}
        part = {"fraction": options["fraction"], "gflop": 100.0} if "fraction" in options else {}
        return {"seconds": 2.0, "compile_s": 9.0, "peak_mb": 400.0} | part

    monkeypatch.setattr(processes, "run_side", run_side)
    monkeypatch.setattr(processes, "peers_python", lambda venv: venv)
    return seen


def test_a_row_reports_its_fastest_peer(calls, tmp_path, capsys):
    output = tmp_path / "speed.json"
    (tmp_path / "multi30k").mkdir()
    run.main([f"--json={output}", f"--data={tmp_path}", "--fraction=.25", "--only=30k.*(nmt|32)$"])
    joey, plain = json.loads(output.read_text())
    assert (joey["name"], joey["ours_s"], joey["peer_s"]) == ("multi30k_joeynmt", 2, 6)
    assert (plain["peer"], plain["ratio"]) == ("PyTorch, oneDNN products", 2.5)
    assert plain["peers"]["PyTorch"]["seconds"] == 6
    assert (plain["ours_compile_s"], plain["ours_peak_mb"], plain["peer_peak_mb"]) == (9, 400, 300)
    assert (plain["ours_fraction"], plain["ours_matmul_share"]) == (0.25, 0.25)
    assert calls.count("ours_translation:epoch") == 3
    table = capsys.readouterr().out
    assert table == report.markdown([joey, plain]) + "\n"
    assert "(scaled from 25.0%)" in table
    assert "| 3.00× | 2× |" in table
    assert "| 3.00× | 5× (missed) |" in report.markdown([joey | {"must": 5}])


def test_a_side_is_reported_by_its_median_round():
    rounds = [{"seconds": x, "peak_mb": 10 * x} for x in (3, 9, 4)]
    assert report.median_round(rounds) == {"seconds": 4, "peak_mb": 40, "rounds_s": [3, 9, 4]}


def test_rows_without_data_are_skipped(calls, tmp_path, capsys):
    run.main(["--only=mesh|mult|multi30k|beam", f"--data={tmp_path}"])
    assert calls == ["ours_kernels:mesh", "peer_photonics:mesh"] * 3
    messages = capsys.readouterr().err
    assert f"mult_epoch is skipped: {tmp_path} lacks mosi/features.npz." in messages
    assert f"beam_5_test2016 is skipped: {tmp_path} lacks multi30k." in messages


def test_a_failed_row_is_left_out_and_fails_the_run(calls, tmp_path):
    output = tmp_path / "speed.json"
    with pytest.raises(SystemExit, match="failed: svd_blocks_300_150"):
        run.main([f"--json={output}", "--only=svd|tt_300"])
    assert [entry["name"] for entry in json.loads(output.read_text())] == ["tt_300"]


@pytest.mark.parametrize(
    "flag",
    [
        "--only=nothing",
        "--only=(",
        "--only=mosi",
        "--fraction=0",
        "--rounds=0",
        "--data=absent",
    ],
)
def test_bad_flags_run_nothing(calls, flag):
    with pytest.raises(SystemExit) as stop:
        run.main([flag])
    assert stop.value.code
    assert not calls


def test_every_side_names_a_function_that_takes_its_options():
    assert all((accelerator.ROOT / path).exists() for path in accelerator.CORE_TESTS)
    for row in rows.all_rows(run.parse([])) + accelerator.rows(1):
        for side in (row.ours, *row.peers):
            module, name = side.entry.split(":")
            body = ast.parse(Path(rows.__file__).with_name(f"{module}.py").read_text("utf-8")).body
            (function,) = (x for x in body if isinstance(x, ast.FunctionDef) and x.name == name)
            names = {argument.arg for argument in function.args.args}
            assert function.args.kwarg or side.options.keys() <= names


def test_the_check_measures_against_our_largest_entry():
    assert check_same({"y": [1.0, 100.05]}, {"y": [1.0, 100.0]}) == pytest.approx(5e-4)


@pytest.mark.parametrize(
    ("found", "ours"), [([1, 2.1], [1, 2]), ([1, np.nan], [1, 2]), ([1], [1, 1]), ([0], [0])]
)
def test_the_check_refuses(found, ours):
    with pytest.raises(BenchmarkError):
        check_same({"y": found}, {"y": ours})


def test_a_side_that_fails_says_why(tmp_path):
    with pytest.raises(BenchmarkError, match="No module named 'absent'"):
        processes.run_side("absent:side", {}, Job(tmp_path, threads=1, seconds=0), None)


def test_peers_are_not_installed_into_a_folder_of_other_files(tmp_path):
    (tmp_path / "notes.txt").touch()
    with pytest.raises(BenchmarkError, match="neither empty nor a venv"):
        processes.peers_python(tmp_path)

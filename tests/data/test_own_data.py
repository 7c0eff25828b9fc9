"""A table and its recordings, from training to predictions in another process."""

import csv
import logging
import shutil
import subprocess
import sys

import numpy as np
import pytest
import tiny
from data.samples import write_rows, write_tone

import fusion_jax

HEADER = ["id", "text", "voice", "age", "sex", "label", "split"]


def row(at):
    label, split = ("low", "high")[at % 2], ("train", "train", "train", "val", "test")[at % 5]
    voice = "" if at == 1 else f"clips/{at}.wav"
    return [
        f"{at:03}",
        f"it is {label}",
        voice,
        "" if at == 2 else at,
        "fm"[at % 3 > 0],
        label,
        split,
    ]


class Printout(logging.Handler):
    text = ""

    def emit(self, record):
        self.text += record.getMessage() + "\n"


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder, logger, printout = (
        tmp_path_factory.mktemp("own"),
        logging.getLogger("fusion_jax"),
        Printout(),
    )
    for at in range(20):
        write_tone(folder / "clips" / f"{at}.wav", 120 + 100 * (at % 2) + at)
    table = write_rows(folder / "data.csv", [["", *HEADER], *([at, *row(at)] for at in range(20))])
    level = logger.level
    logger.setLevel(logging.INFO)
    logger.addHandler(printout)
    run = fusion_jax.train(tiny.config(encoder__kind="mlp"), folder / "run", data=table)
    logger.removeHandler(printout)
    logger.setLevel(level)
    return folder, run, printout.text


def test_the_run_prints_what_it_read(trained):
    for line in (
        "rows: 12 train, 4 valid, 4 test",
        "classes, in train/valid/test: high 6/2/2, low 6/2/2",
        "not used: column 1 (a row index)",
        "text: text; up to 3 tokens",
        "from audio files; absent from 1 rows",
        "features: vectors of width 3; from age, sex (2 categories); 1 NaN or infinite",
    ):
        assert line in trained[2]


def test_a_moved_run_predicts_from_raw_files_what_it_scored(trained, tmp_path):
    folder, run, _ = trained
    shutil.copytree(run.workdir, tmp_path / "moved")
    shutil.copytree(folder / "clips", tmp_path / "clips")
    rows = [HEADER, *map(row, range(4, 20, 5))]
    new = write_rows(tmp_path / "new.csv", [cells[4::-1] for cells in rows], delimiter=";")
    output = tmp_path / "out.csv"
    tiny.finish(
        "predict", f"--workdir={tmp_path / 'moved'}", f"--input={new}", f"--output={output}"
    )
    predicted, scored = (
        list(csv.DictReader(path.read_text().splitlines()))
        for path in (output, run.workdir / "test_predictions.csv")
    )
    assert [x["id"] for x in predicted] == ["004", "009", "014", "019"]
    np.testing.assert_allclose(*([float(x["p_low"]) for x in y] for y in (predicted, scored)), 1e-5)
    assert run.evaluate(write_rows(new, rows)) == run.results["test"]


def test_recordings_alone_are_rows_whose_other_modalities_are_absent(trained):
    folder, run, _ = trained
    alone = {"voice": [folder / "clips" / "7.wav"], "text": [""], "age": [None], "sex": [None]}
    expected = run.predict(alone)["p_low"]
    np.testing.assert_allclose(run.predict(folder / "clips" / "7.wav")["p_low"], expected)
    everything = run.predict(folder / "clips")
    assert len(everything["id"]) == 20
    np.testing.assert_allclose(everything["p_low"][everything["id"] == "7.wav"], expected, 1e-5)


def test_the_config_loads_no_heavy_library():
    check = "import sys, fusion_jax.cli; print({'jax', 'pandas'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", check], cwd=tiny.ROOT).strip() == b"set()"

"""A run folder that a release wrote must open in every later one. Never write these again."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import tiny

import fusion_jax
from fusion_jax.training.folder import FORMAT_VERSION


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_an_old_run_predicts_what_it_did(version, tmp_path):
    folder = shutil.copytree(Path(__file__).parent / f"format_{version}", tmp_path / "run")
    saved = json.loads((folder / "expected.json").read_text())
    run = fusion_jax.load_run(folder)
    found = tiny.probabilities(run.predict(saved["data"]))
    np.testing.assert_allclose(found, saved["probabilities"], atol=1e-4)
    assert run.results["weights"] == run.model.weights
    assert run.history[-1]["epoch"] == 2

import dataclasses
import re
from pathlib import Path

from fusion_jax import photonics

MANUAL = (Path(__file__).parents[2] / "docs" / "photonics.md").read_text(encoding="utf-8")


def test_the_snippets_run_in_order(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for snippet in re.findall(r"```python\n(.*?)```", MANUAL, re.DOTALL):
        exec(snippet, names)
    assert names["y"].shape == (5, 8)
    assert (tmp_path / "chip" / "phases.csv").exists()


def test_every_setting_and_figure_is_documented():
    for record in (photonics.ChipSpec, photonics.DeviceFigures):
        assert [f.name for f in dataclasses.fields(record) if f"`{f.name}`" not in MANUAL] == []

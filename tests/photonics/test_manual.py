import dataclasses
import inspect
import re
from pathlib import Path

import pytest

from fusion_jax import photonics, tensor_train

MANUAL = (Path(__file__).parents[2] / "docs" / "photonics.md").read_text(encoding="utf-8")


def test_the_snippets_run_in_order(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for snippet in re.findall(r"```python\n(.*?)```", MANUAL, re.DOTALL):
        exec(snippet, names)
    assert names["fused"].shape == (5, 8)
    assert (tmp_path / "chip" / "phases.csv").exists()


def test_every_setting_and_figure_is_documented():
    for record in (photonics.ChipSpec, photonics.DeviceFigures):
        assert [f.name for f in dataclasses.fields(record) if f"`{f.name}`" not in MANUAL] == []


@pytest.mark.parametrize("library", [photonics, tensor_train])
def test_docstrings_describe_every_public_argument_result_and_field(library):
    for name in library.__all__:
        public = getattr(library, name)
        if inspect.isfunction(inspect.unwrap(public)):
            entries = ["Args", *inspect.signature(public).parameters, "Returns"]
        # ChipSpec describes each field beside it.
        elif inspect.isclass(public) and public is not photonics.ChipSpec:
            entries = ["Attributes", *inspect.signature(public).parameters]
        else:
            continue
        assert re.findall(r"^ {0,4}(\w+):", inspect.getdoc(public), re.MULTILINE) == entries, name

import re
import shlex
from unittest import mock

import numpy as np
import pandas
import pytest
import tiny

from fusion_jax import cli, encoders, fusion, load_config
from fusion_jax.cli.flags import parse

PAGES = {path: path.read_text("utf-8") for path in sorted(tiny.ROOT.glob("[dt][oh]*/*.md"))}
PAGES |= {path: path.read_text("utf-8") for path in sorted(tiny.ROOT.glob("*.md"))}


@pytest.mark.parametrize(
    "name", ["api", "architecture", "compare", "config", "fusion", "media", "runs"]
)
def test_the_snippets_run_in_order(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    snippets = re.findall(r"```python\n(.*?)```", PAGES[tiny.ROOT / f"docs/{name}.md"], re.DOTALL)
    # Pretrained weights are a download.
    snippets = [x for x in snippets if not re.search(r"load_vgg16\(|pretrained\.load\(", x)]
    assert snippets
    with mock.patch.dict(fusion.METHODS), mock.patch.dict(encoders.ENCODERS):
        exec("\n".join(snippets), {})


def commands(text):
    lines = re.findall(r"^ *fusion-jax (.*)", text.replace("\\\n", ""), re.MULTILINE)
    return [shlex.split(line, comments=True) for line in lines]


def test_every_command_parses_and_its_config_loads():
    for words in commands("".join(PAGES.values())):
        flags = parse(words)
        if "config" in flags and not flags.config.endswith(".json"):
            assert load_config(flags.config, flags.fields["config"]), words


def test_the_tutorial_runs_in_order(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # Features stand in for the clips, whose encoders are a download.
    rng = np.random.default_rng(0)
    label, names = np.resize([0, 1], 60), ["voice.0", "voice.1", "face.0", "face.1"]
    table = pandas.DataFrame(rng.normal(size=(60, 4)) + label[:, None], columns=names)
    table.to_csv("new.csv", index=False)
    table.assign(label=label).to_csv("data.csv", index=False)
    readme, tutorial, compare = (
        commands(PAGES[tiny.ROOT / page])
        for page in ("README.md", "docs/tutorial.md", "docs/compare.md")
    )
    assert readme == tutorial[:2]
    # Only the sizes are cut.
    fewer_epochs = ["--config.train.epochs=3"]
    smaller = {"compare": fewer_epochs, "train": fewer_epochs, "chip": ["--chips=2"]}
    for words in [*tutorial, *(words for words in compare if words[0] == "robustness")]:
        cli.main([*words, *smaller.get(words[0], [])])
    assert len(pandas.read_csv("predictions.csv")) == 60
    written = ["all/report.html", "small/chip/report.html", "small/chip/phases.csv"]
    written.append("all/members/dense/low_rank/seed_0/robustness.json")
    assert [name for name in written if not (tmp_path / "runs" / name).exists()] == []


def leads_somewhere(page, anchor):
    prose = re.sub(r"```.*?```", "", PAGES.get(page, ""), flags=re.DOTALL)
    headings = re.findall(r"^#+ (.*)", prose, re.MULTILINE)
    anchors = {re.sub(r"[^\w -]", "", x.lower()).replace(" ", "-") for x in headings}
    return page.exists() and anchor in {"", *anchors}


def test_links_lead_somewhere():
    notebooks = {path: path.read_text("utf-8") for path in tiny.ROOT.glob("notebooks/*.ipynb")}
    broken = [
        f"{path.name}: {target}#{anchor}"
        for path, text in (PAGES | notebooks).items()
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text)
        if not leads_somewhere((path.parent / target).resolve() if target else path, anchor)
    ]
    assert broken == []


def test_the_pages_that_the_source_names_exist():
    folders = ("fusion_jax", "experiments", "benchmarks", "tests")
    mentions = [
        (path.name, page, anchor)
        for folder in folders
        for path in (tiny.ROOT / folder).rglob("*.py")
        for page, anchor in re.findall(r"(docs/\w+\.md)#?([\w-]*)", path.read_text("utf-8"))
    ]
    assert mentions
    assert [x for x in mentions if not leads_somewhere(tiny.ROOT / x[1], x[2])] == []


def test_the_citation_and_the_changelog_have_the_packages_version():
    version = re.search(r"\nversion = (.*)", (tiny.ROOT / "setup.cfg").read_text())[1]
    assert f"\nversion: {version}\n" in (tiny.ROOT / "CITATION.cff").read_text()
    assert f"\n## {version}\n" in PAGES[tiny.ROOT / "CHANGELOG.md"]

import dataclasses
import re

import pytest
import tiny

from fusion_jax import Config, fusion

PAGES = {path: path.read_text("utf-8") for path in sorted(tiny.ROOT.glob("[dt][oh]*/*.md"))}
PAGES[tiny.ROOT / "README.md"] = (tiny.ROOT / "README.md").read_text("utf-8")


@pytest.mark.parametrize("name", ["architecture", "config", "fusion", "runs"])
def test_the_snippets_run_in_order(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    snippets = re.findall(r"```python\n(.*?)```", PAGES[tiny.ROOT / f"docs/{name}.md"], re.DOTALL)
    assert snippets
    methods = dict(fusion.METHODS)
    try:
        exec("\n".join(snippets), {})
    finally:
        fusion.METHODS.clear()
        fusion.METHODS.update(methods)


def leaves(record):
    for field in dataclasses.fields(record):
        value = getattr(record, field.name)
        yield from leaves(value) if dataclasses.is_dataclass(value) else [field.name]


def test_every_config_field_is_documented():
    manual = "".join(PAGES.values())
    assert [x for x in leaves(Config()) if not re.search(rf"`([\w.]+\.)?{x}`", manual)] == []


def test_links_lead_somewhere():
    broken = []
    for path, text in PAGES.items():
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
            page = (path.parent / target).resolve() if target else path
            headings = re.findall(r"^#+ (.*)", PAGES.get(page, ""), re.MULTILINE)
            anchors = {re.sub(r"[^\w -]", "", x.lower()).replace(" ", "-") for x in headings}
            if not page.exists() or (anchor and anchor not in anchors):
                broken.append(f"{path.name}: {target}#{anchor}")
    assert broken == []

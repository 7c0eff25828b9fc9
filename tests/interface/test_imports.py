"""Imports point down, and make no cycle between files."""

import ast
import graphlib

import tiny

PACKAGE = tiny.ROOT / "fusion_jax"
# From the top to the bottom. A package imports only from those that come after it.
ORDER = """__main__ cli studies reports launching ensembles runs training hardware models tasks
encoders decoders fusion data pretrained layers cpu substrates photonics tensor_train
objectives noise machine threads config files errors"""
MODULES = {
    ".".join(path.relative_to(tiny.ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in PACKAGE.rglob("*.py")
}


def imports(path):
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            names = (f"{node.module}.{alias.name}" for alias in node.names)
            yield from (name if name in MODULES else node.module for name in names)


# The package's own top level only names what users call, and loads it lazily.
GRAPH = {name: {*imports(path)} & MODULES.keys() - {"fusion_jax"} for name, path in MODULES.items()}
del GRAPH["fusion_jax"]


def test_no_file_imports_itself_through_others():
    assert len(list(graphlib.TopologicalSorter(GRAPH).static_order())) == len(GRAPH)


def test_packages_import_only_from_below():
    def height(module):
        return ORDER.split().index(module.split(".")[1])

    assert [(a, b) for a, below in GRAPH.items() for b in below if height(b) < height(a)] == []


def test_the_stand_alone_libraries_and_the_cpu_code_keep_to_themselves():
    def packages(inside):
        return {b.split(".")[1] for a in GRAPH if a.split(".")[1] == inside for b in GRAPH[a]}

    assert packages("photonics") <= {"photonics", "tensor_train", "errors", "files"}
    assert packages("tensor_train") <= {"tensor_train", "errors"}
    users = {a for a in GRAPH if "fusion_jax.cpu" in GRAPH[a]}
    allowed = "encoders.recurrent", "decoders.lstm", "models.training_chip", "pretrained.packing"
    assert users == {f"fusion_jax.{x}" for x in allowed}


def test_the_wheel_holds_every_package():
    listed = (tiny.ROOT / "setup.cfg").read_text().split()
    assert [x for x, path in MODULES.items() if path.stem == "__init__" and x not in listed] == []

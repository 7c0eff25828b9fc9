"""Check fusion_jax on an accelerator, and time it there against PyTorch, within 10 minutes.

    python benchmarks/accelerator.py --torch /path/to/python --json accelerator.json

It runs the core of the tests, and then times an LSTM, a Transformer, fine-tuning and a mesh on
generated inputs. Nothing is downloaded or installed: it needs this project with its `test` extra,
and an interpreter that has PyTorch. With no accelerator it runs small sizes on the CPU.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from benchmarks.run import run_rows
from benchmarks.speed.job import Job
from benchmarks.speed.rows import Row, Side
from fusion_jax.threads import cores

ROOT = Path(__file__).parents[1]
# Their results depend on the device: precision, loops, gradients, search and saved runs.
CORE_TESTS = (
    "tests/layers",
    "tests/photonics/test_mesh.py",
    "tests/photonics/test_gradients.py",
    "tests/training/test_trainer.py",
    "tests/training/test_format.py",
    "tests/translation/test_transformer.py",
)
_TEST_SECONDS = 300


def platform() -> str:
    """JAX's default platform. Another process asks, so that this one holds no device memory."""
    line = [sys.executable, "-c", "import jax; print(jax.default_backend())"]
    return subprocess.check_output(line, text=True).strip()


def passes_tests() -> bool:
    line = [sys.executable, "-m", "pytest", "-q", "-n", "auto", "--maxprocesses=6", *CORE_TESTS]
    try:
        return not subprocess.run(
            [*line, "--dist=loadfile"], cwd=ROOT, timeout=_TEST_SECONDS
        ).returncode
    except subprocess.TimeoutExpired:
        print(f"The tests did not end in {_TEST_SECONDS} s.", file=sys.stderr)
        return False


def rows(batch_size: int) -> list[Row]:
    def step(name: str, function: str, **options: object) -> Row:
        ours = Side("ours", f"ours_steps:{function}", {"rows": batch_size} | options)
        return Row(name, ours, (Side("PyTorch", f"peer_steps:{function}"),), None, 2)

    small = {"depth": 6, "width": 512, "heads": 8, "inner_width": 1024, "steps": 32}
    bert = {"depth": 12, "width": 768, "heads": 12, "inner_width": 3072, "steps": 32}
    mesh = Side("ours", "ours_kernels:mesh", {"size": 64})
    return [
        step("lstm_step", "lstm", steps=64, width=256),
        step("transformer_step", "transformer", **small, pre_norm=True, activation="relu"),
        step("fine_tuning_step", "transformer", **bert, pre_norm=False, activation="gelu"),
        Row("mesh_64", mesh, (Side("PyTorch", "peer_steps:mesh"),), None, 2),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--torch", type=Path, default=sys.executable, help="by default, this one")
    parser.add_argument("--json", type=Path, help="where to write the records")
    parser.add_argument("--no-tests", action="store_true", help="only time")
    flags, found = parser.parse_args(), platform()
    if found == "tpu":
        print("PyTorch is timed on this machine's CPU, as it has no TPU build.", file=sys.stderr)
    os.environ["HF_HUB_OFFLINE"] = "1"
    failed = [] if flags.no_tests or passes_tests() else ["the tests"]
    with tempfile.TemporaryDirectory() as folder:
        job = Job(Path(folder), cores(), seconds=2.0, platform=found)
        chosen = rows(batch_size=4 if found == "cpu" else 128)
        failed += run_rows(chosen, job, flags.torch.absolute(), rounds=1, output=flags.json)
    print(f"The platform was {found}.")
    if failed:
        sys.exit(f"These failed: {', '.join(failed)}.")


if __name__ == "__main__":
    main()

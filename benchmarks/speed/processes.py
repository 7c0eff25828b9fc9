"""The peers' environment, and the processes in which the sides run."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from benchmarks.speed.job import BenchmarkError, Figures, Job

_ROOT = Path(__file__).parents[2]
# With opt_einsum, torch.einsum finds a good order for tensorly-torch's contractions.
_LIBRARIES = (
    "torch==2.13.0",
    "numpy>=2",
    "scipy",
    "opt_einsum",
    "packaging",
    "threadpoolctl",
    "transformers>=5",
    "pillow",
    "soundfile",
    "onnx",
    "onnxruntime",
    "ctranslate2",
    "wheel",
)
# Installed without their dependencies, which are stale or never used here.
PEERS = (
    "neurophox==0.1.0a4",
    "interferometer==1.1.2",
    "tensorly==0.10.0",
    "tensorly-torch==0.5.0",
    "MMSA==2.2.1",
    "joeynmt==2.3.0",
    "torchonn-pyutils==0.0.3.3",
)
_TORCHONN_VERSION = "0.0.8"
# Otherwise glibc hands each large tensor back to the system, and PyTorch pays to fault it in again.
_KEEP_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**33)}


def peers_python(venv: Path) -> Path:
    """The interpreter of the peers' environment, which is made or completed if need be."""
    python, record = venv / "bin" / "python", venv / "installed.txt"
    wanted = "\n".join((*_LIBRARIES, *PEERS, _TORCHONN_VERSION))
    if record.exists() and record.read_text() == wanted:
        return python
    if venv.exists() and any(venv.iterdir()) and not (venv / "pyvenv.cfg").exists():
        raise BenchmarkError(f"{venv} is neither empty nor a venv: choose another --peers.")
    if venv.resolve() == Path(sys.prefix).resolve():
        raise BenchmarkError("The peers need a venv of their own: choose another --peers.")
    print(f"Installing the peers in {venv}", file=sys.stderr)
    install = [str(python), "-m", "pip", "install", "--quiet"]
    if not python.exists():
        _call("Making the venv", [sys.executable, "-m", "venv", str(venv)])
    _call("Installing PyTorch", [*install, *_LIBRARIES])
    _call("Installing the peers", [*install, "--no-deps", *PEERS])
    _install_torchonn(install)
    record.write_text(wanted)
    return python


def _install_torchonn(install: list[str]) -> None:
    """Install TorchONN without the MMCV and TensorFlow that its setup.py imports for a version."""
    version = f"types.SimpleNamespace(__version__={_TORCHONN_VERSION!r})"
    with tempfile.TemporaryDirectory() as folder:
        startup = Path(folder) / "sitecustomize.py"
        startup.write_text(f"import sys, types; sys.modules['torchonn'] = {version}")
        words = [*install, "--no-deps", "--no-build-isolation", f"torchonn=={_TORCHONN_VERSION}"]
        _call("Installing TorchONN", words, {**os.environ, "PYTHONPATH": folder})


def run_side(entry: str, options: Mapping[str, Any], job: Job, peers: Path | None) -> Figures:
    """Call `module:function` in a new process: a peer's with `peers`, and otherwise ours."""
    with tempfile.TemporaryDirectory(dir=job.folder) as private:
        reply = Path(private) / "reply.json"
        request = vars(job) | {"entry": entry, "options": options, "reply": reply}
        environment = {
            **os.environ,
            **dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), str(job.threads)),
            **(_KEEP_MEMORY if peers else {}),
            **({"JAX_PLATFORMS": "cpu"} if job.platform == "cpu" else {}),
            # An empty cache, so that compile times are those of a first run.
            "JAX_COMPILATION_CACHE_DIR": str(Path(private) / "compiled"),
        }
        worker = [str(peers or sys.executable), "-m", "benchmarks.speed.worker"]
        _call(entry, [*worker, json.dumps(request, default=str)], environment)
        return json.loads(reply.read_text())


def _call(what: str, command: list[str], environment: Mapping[str, str] | None = None) -> None:
    done = subprocess.run(command, cwd=_ROOT, env=environment, capture_output=True, text=True)
    if done.returncode:
        ending = "\n".join(done.stderr.splitlines()[-15:])
        raise BenchmarkError(f"{what} failed with status {done.returncode}:\n{ending}")

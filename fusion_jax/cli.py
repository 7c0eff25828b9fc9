"""The command line: flags in, one call out. The only place that prints errors and exits."""

import argparse
import json
import logging
import os
import sys
from collections.abc import Sequence
from typing import Any, NoReturn

import fusion_jax
from fusion_jax.config import list_experiments, load_config
from fusion_jax.errors import UserError, suggest

_FIELD_FLAG = "--config."
_EXAMPLES = """examples:
  fusion-jax train --config=quickstart
  fusion-jax train --config=own_data --config.data.path=my.npz --workdir=runs/mine
  fusion-jax train --config=ravdess:low_rank --config.substrate.kind=photonic ...
  fusion-jax predict --workdir=runs/mine --input=new.npz --output=new.csv
  fusion-jax chip --workdir=runs/mine"""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message}. See {self.prog} --help.")


def main(argv: Sequence[str] | None = None) -> None:
    try:
        flags = _parse(list(sys.argv[1:] if argv is None else argv))
        _show_progress(quiet=flags.quiet)
        flags.run(flags)
    except UserError as error:
        _fail(str(error))
    except OSError as error:
        _fail(f"{error.filename}: {error.strerror}." if error.filename else str(error))
    except KeyboardInterrupt:
        _fail("Stopped. A training run resumes with the same command.", status=130)


def _fail(message: str, status: int = 1) -> NoReturn:
    print("error:", " ".join(message.split("\n")), file=sys.stderr)
    sys.exit(status)


def _parse(argv: list[str]) -> argparse.Namespace:
    parser, commands = _parser()
    if argv and argv[0].startswith("-") and argv[0] not in ("-h", "--help"):
        named = [word for word in argv[1:2] if word in commands and "=" in argv[0]]
        argv = [*(named or ["train"]), *(word for word in argv if word not in named)]
    if argv and not argv[0].startswith("-") and argv[0] not in commands:
        raise UserError(f"There is no command {argv[0]!r}: {suggest(argv[0], commands)}")
    for flag in {word.partition("=")[0] for word in argv if word.startswith(_FIELD_FLAG)}:
        commands["train"].add_argument(flag, dest=flag, help=argparse.SUPPRESS)
    flags = parser.parse_args(argv or ["--help"])
    given = (word.partition("=")[0] for word in argv if word.startswith(_FIELD_FLAG))
    flags.changes = {flag.removeprefix(_FIELD_FLAG): getattr(flags, flag) for flag in given}
    return flags


def _parser() -> tuple[argparse.ArgumentParser, dict[str, argparse.ArgumentParser]]:
    experiments = "\n".join(f"  {name:<12}{what}" for name, what in list_experiments().items())
    style: dict[str, Any] = {
        "formatter_class": argparse.RawDescriptionHelpFormatter,
        "allow_abbrev": False,
    }
    epilog = f"experiments, for --config=NAME or NAME:VARIANT:\n{experiments}\n\n{_EXAMPLES}"
    parser = _Parser("fusion-jax", description=fusion_jax.__doc__, epilog=epilog, **style)
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    def command(name: str, run: Any, needs_run: bool = True) -> argparse.ArgumentParser:
        sub = subparsers.add_parser(name, help=run.__doc__, description=run.__doc__, **style)
        sub.set_defaults(run=run)
        what = "the run folder" + ("" if needs_run else " (default: runs/<config>-<hash>)")
        sub.add_argument("--workdir", metavar="DIR", required=needs_run, help=what)
        sub.add_argument("--quiet", action="store_true", help="print only results and faults")
        return sub

    train = command("train", _train, needs_run=False)
    train.epilog = (
        "Any config field is a flag, such as --config.fusion.method=tensor, --config.seed=1,\n"
        "--config.substrate.kind=photonic or --config.data.modalities=text,audio.\n\n" + epilog
    )
    train.add_argument(
        "--config", required=True, help="an experiment or a config file, with an optional :variant"
    )
    score = command("eval", _evaluate)
    score.add_argument("--input", metavar="FILE", help="labelled data (default: the run's own)")
    score.add_argument("--split", help="train, valid or test (default: test, or all of --input)")
    predict = command("predict", _predict)
    predict.add_argument("--input", metavar="FILE", required=True, help="data, labelled or not")
    predict.add_argument("--output", metavar="FILE.csv", required=True, help="where to write")
    return parser, dict(subparsers.choices)


def _train(flags: argparse.Namespace) -> None:
    """train a model, or resume its training (the default command)"""
    config = load_config(flags.config, flags.changes)
    _cache_compilations()
    run = fusion_jax.train(config, flags.workdir)
    results = run.results
    for split in ("valid", "test"):
        scores = results[split]
        shown = [name for name in run.fitted.task.headline if name in scores]
        print(f"{split:<6}", "  ".join(f"{name} {scores[name]:.4g}" for name in shown))
    print(*results["notes"], f"The run is in {run.workdir}", sep="\n")


def _evaluate(flags: argparse.Namespace) -> None:
    """score a run's selected checkpoint, and print the metrics as JSON"""
    _cache_compilations()
    scores = fusion_jax.evaluate(flags.workdir, flags.input, flags.split)
    lines = (f"  {json.dumps(name)}: {json.dumps(value)}" for name, value in scores.items())
    print("{\n" + ",\n".join(lines) + "\n}")


def _predict(flags: argparse.Namespace) -> None:
    """write a run's prediction for each row of a file"""
    _cache_compilations()
    columns = fusion_jax.predict(flags.workdir, flags.input, flags.output)
    print(f"Wrote {len(columns['id'])} predictions to {flags.output}")


def _show_progress(quiet: bool) -> None:
    from absl import logging as library_logging

    # Orbax reports each save through absl.
    library_logging.set_verbosity(library_logging.ERROR)
    logger = logging.getLogger("fusion_jax")
    logger.setLevel(logging.WARNING if quiet else logging.INFO)
    logger.handlers, logger.propagate = [logging.StreamHandler()], False


def _cache_compilations() -> None:
    """Keep compiled code between commands, unless the user has set up a cache of their own."""
    import jax
    import platformdirs

    if (
        jax.config.jax_compilation_cache_dir is None
        and "JAX_COMPILATION_CACHE_DIR" not in os.environ
    ):
        cache = platformdirs.user_cache_path("fusion_jax") / "compiled"
        jax.config.update("jax_compilation_cache_dir", str(cache))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)

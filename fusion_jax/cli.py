"""The command line: flags in, one call out. The only place that prints errors and exits."""

import argparse
import collections
import json
import logging
import os
import sys
from collections.abc import Sequence
from typing import Any, NoReturn

import fusion_jax
from fusion_jax.config import list_experiments, load_config
from fusion_jax.errors import UserError, suggest
from fusion_jax.files import cache_folder

_DOTTED = {"train": ("--config.",), "chip": ("--chip.", "--device.")}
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
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and "RESOURCE_EXHAUSTED" not in str(error):
            raise
        _fail("Out of memory: lower train.batch_size, or the model's widths.")
    except KeyboardInterrupt:
        _fail("Stopped. A training run resumes with the same command.", status=130)


def _fail(message: str, status: int = 1) -> NoReturn:
    print("error:", " ".join(message.split("\n")), file=sys.stderr)
    sys.exit(status)


def _parse(argv: list[str]) -> argparse.Namespace:
    parser, commands = _parser()
    if not argv or argv[0] in ("-h", "--help"):
        return parser.parse_args(["--help"])
    if argv[0].startswith("-"):
        argv = ["train", *argv]
    if argv[0] not in commands:
        raise UserError(f"There is no command {argv[0]!r}: {suggest(argv[0], commands)}")
    # Dotted flags name the fields of a record, which checks them itself.
    names = (word.partition("=")[0] for word in argv)
    dotted = dict.fromkeys(name for name in names if name.startswith(_DOTTED.get(argv[0], ())))
    for flag in dotted:
        commands[argv[0]].add_argument(flag, dest=flag, help=argparse.SUPPRESS)
    flags = parser.parse_args(argv)
    flags.fields = collections.defaultdict(dict)
    for flag in dotted:
        record, _, field = flag.removeprefix("--").partition(".")
        flags.fields[record][field] = getattr(flags, flag)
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
    score.add_argument("--split", help="train, valid or test (default: test; all rows of new data)")
    predict = command("predict", _predict)
    predict.add_argument("--input", metavar="FILE", required=True, help="data, labelled or not")
    predict.add_argument(
        "--output", metavar="FILE", required=True, help=".csv, or .txt for translations"
    )
    for sub in (score, predict):
        sub.add_argument(
            "--beam", type=int, help="the width of a translation's search; 1 is greedy"
        )
    _add_chip_flags(command("chip", _chip))
    return parser, dict(subparsers.choices)


def _add_chip_flags(chip: argparse.ArgumentParser) -> None:
    chip.epilog = (
        "Any chip setting or device figure is a flag, such as --chip.coupler_error_rad=0.03,\n"
        "--chip.launch_power_mw=1 or --device.phase_shifter_mw=5. docs/photonics.md lists them."
    )
    add = chip.add_argument
    add("--preset", default="typical", help="ideal, typical (the default), harsh or full")
    add("--chips", type=int, default=100, help="how many to sample (default 100); 0 needs no data")
    add("--tune", action="store_true", help="also tune each chip from forward passes (slow)")
    add("--no-sweeps", action="store_true", help="skip accuracy against each error source")
    add("--rank", type=int, help="first compress the layers to this TT rank")
    add("--split", default="test", help="the rows to score: train, valid or test (the default)")
    add("--input", metavar="FILE", help="the run's data, if it has moved")
    add("--output", metavar="DIR", help="where to write (default: chip/ in the run folder)")


def _train(flags: argparse.Namespace) -> None:
    """train a model, or resume its training (the default command)"""
    config = load_config(flags.config, flags.fields["config"])
    _cache_compilations()
    run = fusion_jax.train(config, flags.workdir)
    results = run.results
    for split in (name for name in ("valid", "test") if name in results):
        scores = results[split]
        shown = [name for name in run.fitted.task.headline if name in scores]
        print(f"{split:<6}", "  ".join(f"{name} {scores[name]:.4g}" for name in shown))
    print(*results["notes"], f"The run is in {run.workdir}", sep="\n")


def _evaluate(flags: argparse.Namespace) -> None:
    """score a run's selected checkpoint, and print the metrics as JSON"""
    _cache_compilations()
    scores = fusion_jax.load_run(flags.workdir, flags.beam).evaluate(flags.input, flags.split)
    lines = (f"  {json.dumps(name)}: {json.dumps(value)}" for name, value in scores.items())
    print("{\n" + ",\n".join(lines) + "\n}")


def _predict(flags: argparse.Namespace) -> None:
    """write a run's prediction for each row of a file"""
    _cache_compilations()
    columns = fusion_jax.load_run(flags.workdir, flags.beam).predict(flags.input, flags.output)
    print(f"Wrote {len(columns['id'])} predictions to {flags.output}")


def _chip(flags: argparse.Namespace) -> None:
    """put a run on a simulated photonic chip: phases, cost, and accuracy once fabricated"""
    errors, devices = (_numbers(record, flags.fields[record]) for record in ("chip", "device"))
    _cache_compilations()
    study = fusion_jax.study_chip(
        flags.workdir,
        flags.preset,
        errors=errors,
        devices=devices,
        chips=flags.chips,
        tune=flags.tune,
        sweeps=not flags.no_sweeps,
        rank=flags.rank,
        data=flags.input,
        split=flags.split,
        output=flags.output,
    )
    print(study.summary(), f"The phases, tables and plots are in {study.folder}", sep="\n")


def _numbers(record: str, fields: dict[str, str]) -> dict[str, float]:
    numbers = {}
    for name, text in fields.items():
        try:
            numbers[name] = float(text)
        except ValueError:
            raise UserError(f"--{record}.{name} is {text!r}: give a number.") from None
    return numbers


def _show_progress(quiet: bool) -> None:
    from absl import logging as library_logging

    # Orbax reports each save through absl.
    library_logging.set_verbosity(library_logging.ERROR)
    # It would repeat a damaged checkpoint's fault for each array.
    logging.getLogger("asyncio").setLevel(logging.CRITICAL)
    logger = logging.getLogger("fusion_jax")
    logger.setLevel(logging.WARNING if quiet else logging.INFO)
    logger.handlers, logger.propagate = [logging.StreamHandler()], False


def _cache_compilations() -> None:
    """Keep compiled code between commands, unless the user has set up a cache of their own."""
    import jax

    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        jax.config.update("jax_compilation_cache_dir", str(cache_folder() / "compiled"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)

"""Every command's flags."""

import argparse
import collections
from typing import Any, NoReturn

import fusion_jax
from fusion_jax.cli import commands
from fusion_jax.config import list_experiments
from fusion_jax.errors import UserError, suggest

_DOTTED = {"train": ("--config.",), "compare": ("--config.",), "chip": ("--chip.", "--device.")}
_ANY_FIELD = """Any config field is a flag, such as --config.fusion.method=tensor, --config.seed=1,
--config.substrate.kind=photonic or --config.data.modalities=text,audio."""
_EXAMPLES = """examples:
  fusion-jax train --config=quickstart
  fusion-jax train --config=own_data --config.data.path=my.npz --workdir=runs/mine
  fusion-jax train --config=ravdess:low_rank --config.substrate.kind=photonic ...
  fusion-jax compare --config=own_data --config.data.path=my.npz --workdir=runs/all
  fusion-jax predict --workdir=runs/mine --input=new.npz --output=new.csv
  fusion-jax chip --workdir=runs/mine"""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message}. See {self.prog} --help.")


def parse(argv: list[str]) -> argparse.Namespace:
    parser, known = _parser()
    if not argv or argv[0] in ("-h", "--help"):
        return parser.parse_args(["--help"])
    if argv[0].startswith("-"):
        argv = ["train", *argv]
    if argv[0] not in known:
        raise UserError(f"There is no command {argv[0]!r}: {suggest(argv[0], known)}")
    # Dotted flags name the fields of a record, which checks them itself.
    names = (word.partition("=")[0] for word in argv)
    dotted = dict.fromkeys(name for name in names if name.startswith(_DOTTED.get(argv[0], ())))
    for flag in dotted:
        known[argv[0]].add_argument(flag, dest=flag, help=argparse.SUPPRESS)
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
        what = "the folder of the work" + ("" if needs_run else " (default: runs/<config>-<hash>)")
        sub.add_argument("--workdir", metavar="DIR", required=needs_run, help=what)
        sub.add_argument("--quiet", action="store_true", help="print only results and faults")
        return sub

    train = command("train", commands.train, needs_run=False)
    compare = command("compare", commands.compare, needs_run=False)
    for sub in (train, compare):
        sub.epilog = f"{_ANY_FIELD}\n\n{epilog}"
        what = "an experiment or a config file, with an optional :variant"
        sub.add_argument("--config", required=True, help=what)
    _add_host_flags(train)
    _add_compare_flags(compare)
    score = command("eval", commands.evaluate)
    score.add_argument("--input", metavar="FILE", help="labelled data (default: the run's own)")
    score.add_argument("--split", help="train, valid or test (default: test; all rows of new data)")
    predict = command("predict", commands.predict)
    predict.add_argument("--input", metavar="FILE", required=True, help="data, labelled or not")
    predict.add_argument(
        "--output", metavar="FILE", required=True, help=".csv, or .txt for translations"
    )
    for sub in (score, predict):
        sub.add_argument(
            "--beam", type=int, help="the width of a translation's search; 1 is greedy"
        )
    _add_chip_flags(chip := command("chip", commands.chip))
    robustness, report = (
        command("robustness", commands.robustness),
        command("report", commands.report),
    )
    for sub in (chip, robustness):
        what = "the rows to score: train, valid or test (the default)"
        sub.add_argument("--split", default="test", help=what)
    for sub in (chip, robustness, report):
        sub.add_argument("--input", metavar="FILE", help="the run's data, if it has moved")
    report.add_argument("--output", metavar="FILE", help="default: report.html in that folder")
    return parser, dict(subparsers.choices)


def _add_host_flags(train: argparse.ArgumentParser) -> None:
    add = train.add_argument_group("several hosts, which all run the same command").add_argument
    add("--coordinator", metavar="HOST:PORT", help="where process 0 listens")
    add("--processes", type=int, metavar="N", help="how many; Slurm and TPU pods need not say")
    add("--process", type=int, metavar="I", help="this one's number, from 0; nor this")


def _add_compare_flags(compare: argparse.ArgumentParser) -> None:
    add = compare.add_argument
    add("--methods", metavar="A,B", help="the fusions (default: all); the controls are added")
    add("--substrates", metavar="A,B", help="dense, tensor_train, photonic (default: the config's)")
    add("--seeds", type=int, default=3, metavar="N", help="how many (default 3)")
    add("--folds", metavar="A,B", help="default: all that the data has")
    add("--metric", help="what to compare by (default: the task's first)")
    what = "values to try for a field, chosen on validation rows; repeat it for more fields"
    add("--search", action="append", default=[], metavar="FIELD=A,B", help=what)
    add("--trials", type=int, metavar="N", help="the most that each method gets (default 12)")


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
    add("--output", metavar="DIR", help="where to write (default: chip/ in the run folder)")

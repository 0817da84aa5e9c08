"""The command-line arguments that several scripts share."""

import argparse
from pathlib import Path

import workloads
from keel_cli import ROOT


def workload(name: str) -> str:
    try:
        workloads.find(name)
    except LookupError as error:
        raise argparse.ArgumentTypeError(str(error)) from None
    return name


def add_work(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--work",
        type=lambda text: Path(text).resolve(),
        default=ROOT / "build/workloads",
        help="where exports and results are kept (default: %(default)s)",
    )


def add_zoo(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--zoo",
        type=Path,
        default=ROOT.parent / "shared/zoo",
        help="the folder of pretrained models (default: %(default)s)",
    )


def add_folders(parser: argparse.ArgumentParser) -> None:
    add_work(parser)
    add_zoo(parser)

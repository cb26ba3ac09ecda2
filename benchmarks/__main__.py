"""Print the tables of docs/speed.md. Needs Linux, Chromium, and cohorts in $LUNGKIT_DATA."""

import os
import subprocess
import sys
from argparse import ArgumentParser
from collections.abc import Iterable
from importlib import import_module

from benchmarks.methods import TOPICS, build_method_table

PARTS = ("evaluation", "commands", "lessons", "classroom", "grading", "site")


def print_table(rows: Iterable[dict[str, str]]) -> None:
    for index, row in enumerate(rows):
        if index == 0:
            print(f"\n| {' | '.join(row)} |\n{'|---' * len(row)}|")
        print(f"| {' | '.join(row.values())} |", flush=True)


def main() -> None:
    parser = ArgumentParser(prog="python start.py benchmark", description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of: {', '.join(TOPICS + PARTS)}")
    parser.add_argument("--sizes", type=int, nargs="+", default=[256, 512, 2048])
    parser.add_argument("--students", type=int, default=60, help="in the class to grade")
    options = parser.parse_args()
    parts = options.parts or TOPICS + PARTS
    if unknown := set(parts) - {*TOPICS, *PARTS}:
        parser.error(f"unknown part: {', '.join(unknown)}")
    if "LUNGKIT_DATA" not in os.environ:
        parser.error("set LUNGKIT_DATA to the directory of cohorts (see docs/datasets.md)")
    for part in (part for part in parts if part in PARTS):
        if len(parts) > 1:  # in a process of its own, whose peak memory no other part has raised
            run = [sys.executable, "-m", "benchmarks", part, f"--students={options.students}"]
            subprocess.run(run, check=True)
        else:
            sizes = [options.students] if part == "grading" else []
            print_table(import_module(f"benchmarks.{part}").build_table(*sizes))
    print_table(build_method_table([part for part in parts if part in TOPICS], options.sizes))


if __name__ == "__main__":
    main()

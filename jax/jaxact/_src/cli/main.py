"""Reads the command line, and runs a subcommand or a program."""

import argparse
import importlib
import os
import sys
from collections.abc import Sequence

from jaxact._src.cli import launch
from jaxact._src.compat.versions import UnsupportedJaxError

_SUBCOMMANDS = {
    "dtypes": "print the table of primitive types",
    "prove": "prove or refute a claim about symbolic dimensions",
    "ulp": "measure a function's error in units in the last place",
}
_USAGE = ("jaxact [options] script.py [args]", "jaxact [options] -m module [args]", "jaxact COMMAND [args]")
_FAULTS = {"nan": "a NaN that matters", "divide": "a division by zero", "oob": "an index out of range"}


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    try:
        if words and words[0] in _SUBCOMMANDS:
            return int(importlib.import_module(f"jaxact._src.cli.{words[0]}").main(words[1:]))
        return launch.run(_parse(words))
    except UnsupportedJaxError as error:
        print(f"jaxact: {error}", file=sys.stderr)
        return 2


def _parse(words: list[str]) -> launch.Options:
    parser = argparse.ArgumentParser(
        prog="jaxact",
        usage="\n       ".join(_USAGE),
        description="Runs a JAX program as Python would. At the first fault it names the line and exits with 1.",
        epilog="commands:\n" + "\n".join(f"  {name:<20}  {text}" for name, text in _SUBCOMMANDS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    for name, fault in _FAULTS.items():
        parser.add_argument(f"--{name}", choices=["raise", "ignore"], default="raise", help=f"{fault} (default: raise)")
    parser.add_argument(
        "--overflow",
        choices=["raise", "warn", "ignore"],
        default="warn",
        help="an overflow that matters (default: warn)",
    )
    parser.add_argument(
        "--strict", action="store_true", help="make errors of warnings, and of discarded NaNs and zero divisors"
    )
    parser.add_argument("--accurate", action="store_true", help="use jaxact.numerics' functions and gradients")
    parser.add_argument("--json", metavar="FILE", help="also write the report to FILE as JSON")
    parser.add_argument("-m", dest="module", nargs=argparse.REMAINDER, help="run a module, as python -m does")
    parser.add_argument("script", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    parsed = parser.parse_args(words)

    # Everything after the program's name is the program's own, a `--` included.
    count = len(parsed.module or ()) + len(parsed.script)
    program = words[len(words) - count :] if parsed.module is not None else parsed.script
    program = program[1:] if program[:1] == ["--"] else program
    if not program:
        parser.error("name a script, a module after -m, or a command")
    if parsed.module is None and not os.path.exists(program[0]):
        parser.exit(2, f"jaxact: can't open {program[0]!r}: there is no such file, and no such command\n")
    if parsed.json and not os.path.isdir(folder := os.path.dirname(os.path.abspath(parsed.json))):
        parser.error(f"argument --json: there is no folder {folder!r}")
    checks = {name: getattr(parsed, name) == "raise" for name in _FAULTS} | {"strict": parsed.strict}
    checks |= {"overflow": parsed.overflow != "ignore", "overflow_raises": parsed.overflow == "raise"}
    json = parsed.json and os.path.abspath(parsed.json)
    return launch.Options(program, parsed.module is not None, checks, parsed.accurate, json)

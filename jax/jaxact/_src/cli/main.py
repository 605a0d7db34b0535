"""Reads the command line, and runs a subcommand or a program."""

import argparse
import importlib
import os
import sys
from collections.abc import Sequence

from jaxact._src.cli import launch
from jaxact._src.compat.versions import UnsupportedJaxError
from jaxact._src.errors.report.origin import BEHAVIORS
from jaxact._src.process import startup
from jaxact._src.process.options import Options

_SUBCOMMANDS = {
    "dtypes": "print the table of primitive types",
    "prove": "prove or refute a claim about symbolic dimensions",
    "replay": "explain again a call that --dump saved",
    "ulp": "measure a function's error in units in the last place",
}
_USAGE = ("jaxact [options] script.py [args]", "jaxact [options] -m module [args]", "jaxact COMMAND [args]")
_FAULTS = {
    "nan": "a NaN that matters (default: raise)",
    "divide": "a division by zero (default: raise)",
    "oob": "an index out of range (default: raise)",
    "overflow": "an overflow that matters (default: warn)",
}


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    try:
        if words and words[0] in _SUBCOMMANDS:
            startup.cancel()  # Under JAXACT=1.
            return int(importlib.import_module(f"jaxact._src.cli.{words[0]}").main(words[1:]))
        return launch.run(*_prepare(words))
    except UnsupportedJaxError as error:
        print(f"jaxact: {error}", file=sys.stderr)
        return 2


def _prepare(words: list[str]) -> tuple[list[str], bool]:
    """Arranges for the checks, and returns the program's arguments and whether it is a module."""
    parser = argparse.ArgumentParser(
        prog="jaxact",
        usage="\n       ".join(_USAGE),
        description="Runs a JAX program as Python would. At the first fault it names the line and exits with 1.\n"
        "Options that are left out come from [tool.jaxact] in the nearest pyproject.toml.",
        epilog="commands:\n" + "\n".join(f"  {name:<20}  {text}" for name, text in _SUBCOMMANDS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    for name, fault in _FAULTS.items():
        parser.add_argument(f"--{name}", choices=BEHAVIORS, help=fault)
    parser.add_argument(
        "--strict",
        action=argparse.BooleanOptionalAction,
        help="make faults of NaNs and zero divisors that are discarded, or that the program deals with",
    )
    parser.add_argument(
        "--allow",
        action="append",
        metavar="RULE",
        help="excuse the sites that KIND:FILE_GLOB[:LINE_OR_FUNCTION] matches",
    )
    parser.add_argument("--log", metavar="FILE", help="add a line of JSON to FILE for each new finding")
    parser.add_argument("--dump", metavar="DIR", help="save the failing call in DIR, for `jaxact replay`")
    parser.add_argument("--accurate", action="store_true", help="use jaxact.numerics' functions and gradients")
    parser.add_argument(
        "--precision", action="store_true", help="at exit, show the lines that lose most digits to rounding"
    )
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
    given = {name: value for name, value in vars(parsed).items() if name not in ("module", "script")}
    try:
        startup.start(Options.of_the_project(*program[: parsed.module is None]).updated(given))
    except (OSError, ValueError) as error:
        parser.exit(2, f"jaxact: {error}\n")
    return program, parsed.module is not None

"""`jaxact replay`: explains a saved call again."""

import argparse
import sys

import jax

from jaxact._src.errors.dumps.manifest import DumpError
from jaxact._src.errors.dumps.reading import Dump
from jaxact._src.errors.report.exceptions import error_for, full_report
from jaxact._src.errors.report.render import printable


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="jaxact replay",
        description="Runs a call that --dump saved, and reports its fault. Exits with 1 if the fault recurs.",
    )
    parser.add_argument("folder", help="one dump, or the folder that was given to --dump, for its latest")
    try:
        dump = Dump.open(parser.parse_args(argv).folder)
        jax.config.update("jax_num_cpu_devices", dump.device_count)
        saved = dump.manifest
        origin = saved.recipe and dump.explain(saved.recipe)
    except DumpError as error:
        print(f"jaxact: {printable(str(error))}", file=sys.stderr)
        return 2
    if origin is None:
        reason = "the fault did not recur" if saved.recipe else f"the call cannot be run again ({saved.shortfall})"
        print(f"jaxact: {printable(reason)}; this is the report as it was saved", file=sys.stderr)
    print(full_report(error_for(origin or saved.origin)), file=sys.stderr)
    return 1 if origin else 0 if saved.recipe else 2

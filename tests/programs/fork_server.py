"""Imports JAX once, and runs `python ARGS` in a fork for each request, which saves the import in every run.

A request is a line of JSON: the arguments, and the files for stdout and stderr. The answer is a line with the exit
status. A fork ends as any Python process does, exit handlers included.
"""

import json
import os
import runpy
import sys

import jax  # noqa: F401  # This starts no backend, so it is safe to fork.


def serve():
    """Returns only in a fork, with its request."""
    for line in sys.stdin:
        if not (child := os.fork()):
            return json.loads(line)
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
    sys.exit()


if __name__ == "__main__":
    args, *outputs = serve()
    for stream, path in zip((sys.stdout, sys.stderr), outputs, strict=True):
        os.dup2(os.open(path, os.O_WRONLY), stream.fileno())
    if args[0] == "-m":
        sys.argv[:] = args[1:]
        runpy.run_module(args[1], run_name="__main__")
    else:
        sys.argv[:] = args
        runpy.run_path(args[0], run_name="__main__")

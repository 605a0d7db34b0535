"""A pytest plugin that runs a seeded sample of the tests, and appends each outcome to a file as a line of JSON.

Tests that already have an outcome in the file are left out, so a new process carries on where the last one ended.
"""

import collections
import inspect
import itertools
import json
import os
import random
import re
import threading
import time
from pathlib import Path

import numpy as np
import pytest

_REPORT = re.compile(r"(Failed: )?(jaxact\.)?(NaN|Divide|Bounds|ValueOverflow|JaxValue)Error: ")
_WALL_FACTOR = 30  # A deadlock uses no CPU time.


def read(path):
    """The latest record of each test."""
    lines = path.read_text().splitlines() if path.exists() else []
    return {record["key"]: record for record in map(json.loads, lines)}


def append(path, record):
    with path.open("a") as file:
        print(json.dumps(record), file=file)


def pytest_addoption(parser):
    parser.addoption("--sample-seed", type=int, required=True)
    parser.addoption("--sample-size", type=int, required=True)
    parser.addoption("--only", action="append", help="the key of a test to run; by default, the whole sample")
    parser.addoption("--limit", type=float, required=True, help="CPU seconds after which a test ends the process")
    parser.addoption("--outcomes", type=Path, required=True, help="the file that outcomes are appended to")


def pytest_configure(config):
    config.pluginmanager.register(_Sampler(config.option))


def _draw(items, seed):
    """(key, item) in a random order, with one case of every function before a second of any.

    A key has the position of a case, because pytest's own name for it may hold an address.
    """
    functions = collections.defaultdict(list)
    for item in items:
        functions[item.parent, inspect.unwrap(item.function)].append(item)
    groups = [
        [(f"{cases[0].nodeid.partition('[')[0]}#{position}", item) for position, item in enumerate(cases)]
        for cases in functions.values()
    ]
    generator = random.Random(seed)
    for group in (groups, *groups):
        generator.shuffle(group)
    return [case for cases in itertools.zip_longest(*groups) for case in cases if case]


class _Sampler:
    def __init__(self, options):
        self._options = options
        self._keys = {}
        self._record = {}

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items):
        options = self._options
        done = {key for key, record in read(options.outcomes).items() if record["outcome"] != "started"}
        sample = _draw(items, options.sample_seed)[: options.sample_size]
        self._keys = {item: key for key, item in sample if key not in done and key in (options.only or [key])}
        items[:] = self._keys

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item):
        if self._options.jaxact:
            from jaxact._src.errors.runtime import sites

            sites.forget()  # Or only the first test to reach a line would count as warned.
        random.seed(0)
        np.random.seed(0)
        record = {"key": self._keys[item], "test": item.nodeid, "text": "", "warnings": []}
        append(self._options.outcomes, record | {"outcome": "started"})
        self._record = record | {"outcome": "passed"}
        start, finished = time.process_time(), threading.Event()
        watchdog = threading.Thread(target=self._watch, args=(start, finished), daemon=True)
        watchdog.start()
        try:
            result = yield
        finally:
            finished.set()
            watchdog.join()
        append(self._options.outcomes, self._record | {"seconds": time.process_time() - start})
        return result

    def pytest_runtest_logreport(self, report):
        if report.failed and not self._record["text"]:
            crash = getattr(report.longrepr, "reprcrash", None)
            is_report = _REPORT.match(crash.message if crash else report.longreprtext)
            self._record |= {"outcome": "reported" if is_report else "failed", "text": report.longreprtext}
        elif report.skipped and self._record["outcome"] == "passed":
            self._record["outcome"] = "skipped"

    def pytest_warning_recorded(self, warning_message, when):
        if when == "runtest" and warning_message.category.__name__ == "JaxValueWarning":
            self._record["warnings"].append(str(warning_message.message))

    def _watch(self, start, finished):
        """Ends the process: an exception cannot stop compiled code, and could leave later tests a broken state."""
        deadline = time.monotonic() + _WALL_FACTOR * self._options.limit
        while not finished.wait(0.5):
            if time.process_time() - start > self._options.limit or time.monotonic() > deadline:
                append(self._options.outcomes, self._record | {"outcome": "too slow"})
                os._exit(1)

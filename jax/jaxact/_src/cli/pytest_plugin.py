"""`pytest --jaxact`: a test fails if JAX code that it runs has a fault."""

from collections.abc import Generator
from typing import Any

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption(
        "--jaxact", action="store_true", help="fail tests on a NaN, a division by zero or a bad index in JAX"
    )


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "jaxact_ignore(*categories): exempt a test from these checks, or from all")
    if config.getoption("jaxact"):
        from jaxact._src.process.options import Options

        try:
            options = Options.of_the_project(config.rootpath)
            options.check_paths()
        except ValueError as error:
            raise pytest.UsageError(f"jaxact: {error}") from None
        config.pluginmanager.register(_Checks(options))


class _Checks:
    def __init__(self, options: Any) -> None:
        self._options = options
        self._supervisor: Any = None

    def pytest_collection_finish(self) -> None:
        """By now every `conftest.py` has had its chance to configure JAX."""
        from jaxact._src.process.supervisor import Supervisor

        self._supervisor = Supervisor(self._options)
        self._supervisor.turn_on(self._options)

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if self._supervisor:
            for line in self._supervisor.summary():
                terminalreporter.write_line(line)
            self._supervisor.turn_off()

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, Any, Any]:
        from jaxact._src.errors import scopes
        from jaxact._src.errors.report import exceptions
        from jaxact._src.errors.runtime import pending

        marker = item.get_closest_marker("jaxact_ignore")
        try:
            if marker is None:
                result = yield
            else:
                with scopes.ignore(*marker.args):
                    result = yield
        except BaseException as raised:
            for error in pending.collect_everywhere(running_too=False):
                raised.add_note(f"Before this, jaxact recorded {exceptions.full_report(error)}")
            raise
        for error in pending.collect_everywhere(running_too=False):
            pytest.fail(exceptions.full_report(error), pytrace=False)
        return result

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
        config.pluginmanager.register(_Checks())


class _Checks:
    def pytest_collection_finish(self) -> None:
        """By now every `conftest.py` has had its chance to configure JAX."""
        import jax

        from jaxact._src.errors.analysis import settings
        from jaxact._src.errors.hooks import interception

        interception.install()
        settings.default = settings.EVERYTHING
        jax.clear_caches()  # Whatever ran during collection was compiled without checks.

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

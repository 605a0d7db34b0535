"""Stops all the processes of `jax.distributed` together. One that left alone would leave the others in a collective."""

import contextlib
import os
import threading
import time
from collections.abc import Callable
from typing import Any, NoReturn

import jax

from jaxact._src.compat import jax_internals, patches

_KEY = "jaxact/report"
_POLL_SECONDS = 0.2
_PATIENCE_MILLISECONDS = 20_000  # For the other processes to print their reports.


def watch(on_report: Callable[[str], None], exiting: threading.Event) -> None:
    """Once `jax.distributed` has started, another thread calls `on_report` if any process has had a fault."""

    def poll() -> None:
        while not exiting.wait(_POLL_SECONDS) and (client := jax_internals.distributed_client()):
            with contextlib.suppress(jax.errors.JaxRuntimeError):  # No report yet.
                on_report(client.key_value_try_get(_KEY))

    def then_polling(stock: Callable[..., None]) -> Callable[..., None]:
        def initialize(*args: Any, **kwargs: Any) -> None:
            stock(*args, **kwargs)
            threading.Thread(target=poll, daemon=True).start()

        return initialize

    patches.apply({"start jax.distributed": then_polling})


def tell(report: str) -> bool:
    """Whether there are peers to tell."""
    if client := jax_internals.distributed_client():
        client.key_value_set(_KEY, report, allow_overwrite=True)
    return bool(client)


def leave_together() -> NoReturn:
    """JAX's own shutdown would wait for processes that are stuck, so this ends the process at once."""
    with contextlib.suppress(jax.errors.JaxRuntimeError):
        jax_internals.distributed_client().wait_at_barrier(_KEY, _PATIENCE_MILLISECONDS)
    if jax_internals.is_coordinator():
        time.sleep(1)  # The others would abort if it went first.
    os._exit(1)

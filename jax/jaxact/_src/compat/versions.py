"""The versions of JAX that jaxact is tested on, and what happens on another. Importing this does not import JAX."""

import contextlib
import os
import sys
from collections.abc import Iterator
from pathlib import Path

TESTED_JAX_VERSIONS = ("0.11.0", "0.11.1", "0.11.2", "0.12.0", "0.12.0.1", "0.12.1", "0.12.2")

_CHECKING = "JAXACT_SELF_CHECK"  # Set in the process that runs one.
_PATIENCE_SECONDS = 300

_is_noted = False


class UnsupportedJaxError(ImportError):
    """The installed JAX differs from the tested ones in something that jaxact relies on."""

    def __init__(self, difference: str) -> None:
        oldest, *_, newest = TESTED_JAX_VERSIONS
        super().__init__(
            f"jaxact does not support jax {sys.modules['jax'].__version__}: {difference}. It is tested on jax {oldest} "
            f"to {newest}. Upgrade jaxact, or run `pip install jax=={newest}`."
        )


@contextlib.contextmanager
def private_names(part: str | None = None) -> Iterator[None]:
    """Goes around the imports of JAX's private names. On an untested version, the `part` that needs them is tried."""
    import jax

    try:
        yield
    except (ImportError, AttributeError) as error:
        raise UnsupportedJaxError(str(error)) from error
    if part and jax.__version__ not in TESTED_JAX_VERSIONS and _CHECKING not in os.environ:
        _admit(part, jax.__version__)


def _admit(part: str, version: str) -> None:
    global _is_noted
    passed = _record_of_passing(part, version)
    if not passed.exists():
        _run_self_check(part)
        with contextlib.suppress(OSError):  # Then it runs every time.
            passed.parent.mkdir(parents=True, exist_ok=True)
            passed.touch()
    if not _is_noted:
        _is_noted = True
        print(f"jaxact: jax {version} is not a tested version, but it passed a self-test", file=sys.stderr)


def _record_of_passing(part: str, version: str) -> Path:
    """Another installation of jaxact, JAX or jaxlib has another."""
    import hashlib

    installed = [Path(file or "") for file in (__file__, sys.modules["jax"].__file__, sys.modules["jaxlib"].__file__)]
    identity = hashlib.sha256(repr([(str(path), path.stat().st_mtime_ns) for path in installed]).encode()).hexdigest()
    cache = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))
    return cache / "jaxact" / "self_tests" / f"{part}-jax-{version}-{identity[:16]}"


def _run_self_check(part: str) -> None:
    """In a process of its own, since this one may not have configured JAX or started `jax.distributed` yet."""
    import subprocess

    environment = {name: value for name, value in os.environ.items() if not name.startswith(("JAX_", "XLA_"))}
    environment |= {"PYTHONPATH": os.pathsep.join(sys.path), "JAX_PLATFORMS": "cpu", "JAXACT": "0", _CHECKING: "1"}
    command = [sys.executable, "-P", "-m", f"jaxact._src.{part}.self_check"]
    try:
        run = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=_PATIENCE_SECONDS)
    except subprocess.TimeoutExpired:
        raise UnsupportedJaxError(f"the self-test of jaxact.{part} did not finish") from None
    if run.returncode:
        reason = run.stdout.strip() or f"status {run.returncode}: {run.stderr.strip()[-300:]}"
        raise UnsupportedJaxError(f"it fails the self-test of jaxact.{part} ({reason})")

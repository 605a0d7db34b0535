"""The libraries whose tests are sampled, and how to get their source."""

import dataclasses
import io
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path


@dataclasses.dataclass(frozen=True)
class Library:
    name: str
    version: str
    jax: str  # The newest supported version that it works on.
    tests: str
    sdist_has_tests: bool = True
    left_out: tuple[str, ...] = ()  # These may use the network, or start processes, which are not checked.


LIBRARIES = [
    Library("equinox", "0.13.8", "0.12.2", "tests", sdist_has_tests=False),
    Library("diffrax", "0.7.2", "0.12.2", "test", sdist_has_tests=False),
    Library("optimistix", "0.1.0", "0.12.2", "tests", sdist_has_tests=False),
    Library("lineax", "0.1.1", "0.12.2", "tests", sdist_has_tests=False),
    Library("blackjax", "1.7.1", "0.12.2", "tests", left_out=("test_multidevice", "test_progress_bar.py")),
    Library("numpyro", "0.22.0", "0.12.2", "test", left_out=("test_examples.py", "test_example_utils.py")),
    Library(
        "flax", "0.12.12", "0.11.2", "tests", left_out=("checkpoints_test.py", "io_test.py", "tensorboard_test.py")
    ),
    Library("optax", "0.2.9", "0.12.2", "optax"),
]

# What the libraries and their tests import, beyond this project's own environment.
REQUIREMENTS = [
    "beartype==0.23.1",
    "chex==0.1.92",
    "cloudpickle==3.1.3",
    "joblib==1.6.0",
    "multipledispatch==1.0.0",
    "narwhals==2.31.0",
    "scikit-learn==1.10.0",
    "threadpoolctl==3.8.0",
    "toolz==1.2.0",
]


def fetch(library: Library, cache: Path, checkouts: str | None) -> Path:
    """The unpacked sdist. If it has no tests, they come from the release's tag in the clone `checkouts/<name>`."""
    root = cache / f"{library.name}-{library.version}"
    if not root.exists():
        cache.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=cache) as folder:
            _pip("download", f"--no-binary={library.name}", f"--dest={folder}", f"{library.name}=={library.version}")
            shutil.unpack_archive(next(Path(folder).glob("*.tar.gz")), folder, filter="data")
            Path(folder, root.name).rename(root)
    if not (root / library.tests).exists():
        command = ["git", "-C", Path(checkouts, library.name), "archive", f"v{library.version}", library.tests]
        with tarfile.open(fileobj=io.BytesIO(subprocess.check_output(command))) as archive:
            archive.extractall(root, filter="data")
    return root


def fetch_requirements(cache: Path) -> Path:
    folder = cache / "+".join(REQUIREMENTS)
    if not folder.exists():
        _pip("install", f"--target={folder}", *REQUIREMENTS)
    return folder


def _pip(command: str, *args: str) -> None:
    """The environment has no pip of its own, and uv cannot download an sdist."""
    pip = ["pip"] if shutil.which("pip") else ["uv", "tool", "run", "pip"]
    subprocess.run([*pip, "--python", sys.executable, command, "--quiet", "--no-deps", *args], check=True)

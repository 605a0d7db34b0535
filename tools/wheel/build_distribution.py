"""The action behind //:wheel and //:sdist. Arguments: KIND FOLDER, and then each file with its path in the project."""

import itertools
import os
import platform
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

PLATFORM = f"manylinux_2_17_{platform.machine()}"


def run_module(*command: str | Path) -> None:
    result = subprocess.run([sys.executable, "-m", *command], stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    if result.returncode:
        sys.exit(result.stdout.decode())


def main(kind: str, folder: str, *files: str) -> None:
    with tempfile.TemporaryDirectory() as temporary:
        project = Path(temporary)
        for source, path in itertools.batched(files, 2):
            (project / path).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, project / path)
        if kind == "wheel":
            os.environ["JAXACT_BUILT_EXTENSION"] = extension = str(project / "jaxlib/_jaxact.abi3.so")
            # The compiler writes in the path of its own libraries, which users do not have.
            for edit in ["--set-rpath", ""], ["--remove-rpath"]:  # Removing alone would leave its text.
                subprocess.run([Path(sys.executable).with_name("patchelf"), *edit, extension], check=True)
        run_module("build", "--no-isolation", f"--{kind}", project)
        (built,) = (project / "dist").iterdir()
        run_module("twine", "check", "--strict", built)
        if kind == "wheel":
            # This fails if the extension needs a newer system. With no patcher, it also fails to bundle a library.
            run_module("auditwheel", "repair", "--patcher", "none", "--plat", PLATFORM, "--wheel-dir", folder, built)
        else:
            shutil.copy(built, folder)


if __name__ == "__main__":
    main(*sys.argv[1:])

"""Builds the extension for `pip install`, with no Bazel. The rest of the metadata is in pyproject.toml."""

import os
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.command.build_py import build_py

# These match .bazelrc and xla/copts.bzl. Each instruction set is switched on in its own source file.
COMPILE_OPTIONS = ["-std=c++17", "-O3", "-g0", "-ffp-contract=off", "-fno-trapping-math", "-fvisibility=hidden"]


def files(suffix: str) -> list[str]:
    return sorted(str(path) for folder in ("jaxlib", "xla") for path in Path(folder).rglob("*" + suffix))


class BuildExtension(build_ext):
    def build_extension(self, extension: Extension) -> None:
        # A type checker finds the stub of a top-level extension only in a package of stubs.
        stubs = Path(self.build_lib, "_jaxact-stubs")
        stubs.mkdir(parents=True, exist_ok=True)
        self.copy_file("jaxlib/_jaxact.pyi", str(stubs / "__init__.pyi"))

        # `bazel build //:wheel` supplies the extension that its tests ran on.
        if built := os.environ.get("JAXACT_BUILT_EXTENSION"):
            self.copy_file(built, self.get_ext_fullpath(extension.name))
            return
        import nanobind

        home = Path(nanobind.include_dir()).parent
        extension.include_dirs += [str(home / "include"), str(home / "ext/robin_map/include")]
        extension.extra_objects += self.compiler.compile(
            [str(home / "src/nb_combined.cpp")],
            output_dir=self.build_temp,
            macros=extension.define_macros,
            include_dirs=extension.include_dirs,
            extra_postargs=[*COMPILE_OPTIONS, "-fno-strict-aliasing"],
        )
        super().build_extension(extension)


class BuildPython(build_py):
    def run(self) -> None:
        super().run()
        self.copy_file("jax/jaxact.pth", self.build_lib)  # Python runs it at start-up, for JAXACT=1.


setup(
    ext_modules=[
        Extension(
            "_jaxact",
            sources=files(".cc"),
            depends=files(".h"),
            include_dirs=["."],
            define_macros=[("Py_LIMITED_API", "0x030C0000"), ("NB_DOMAIN", "jaxact"), ("NDEBUG", None)],
            extra_compile_args=COMPILE_OPTIONS,
            extra_link_args=["-pthread"],
            py_limited_api=True,
        )
    ],
    cmdclass={"build_ext": BuildExtension, "build_py": BuildPython},
    options={
        "bdist_wheel": {"py_limited_api": "cp312"},
        # The default, `build`, is the file BUILD where case does not count.
        "build": {"build_base": ".setuptools_cache"},
    },
)

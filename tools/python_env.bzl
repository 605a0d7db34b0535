"""A repository rule for Python: the toolchain, the locked packages, Python's headers and nanobind."""

_BUILD = """
load("@bazel_tools//tools/python:toolchain.bzl", "py_runtime_pair")
load("@rules_cc//cc:defs.bzl", "cc_library")
load("@rules_python//python:defs.bzl", "py_library", "py_runtime")

package(default_visibility = ["//visibility:public"])

py_runtime(name = "runtime", interpreter_path = "{python}", python_version = "PY3", stub_shebang = "#!{python}")

py_runtime_pair(name = "pair", py3_runtime = ":runtime")

toolchain(name = "toolchain", toolchain = ":pair", toolchain_type = "@bazel_tools//tools/python:toolchain_type")

# The stamp makes cached test results stale when the interpreter or a package changes.
py_library(name = "pypi", data = ["stamp.txt"])

cc_library(
    name = "python_headers",
    hdrs = glob(["python/**/*.h"]),
    defines = ["Py_LIMITED_API=0x030C0000"],
    includes = ["python"],
)

cc_library(
    name = "nanobind",
    srcs = ["nanobind/src/nb_combined.cpp"],
    copts = ["-fvisibility=hidden", "-fno-strict-aliasing"],
    includes = ["nanobind/include", "nanobind/ext/robin_map/include"],
    linkstatic = True,
    textual_hdrs = glob(["nanobind/include/**/*.h", "nanobind/ext/**/*.h", "nanobind/src/*"]),
    deps = [":python_headers"],
)
"""

def _run(ctx, *args):
    result = ctx.execute(args, timeout = 1800)
    if result.return_code:
        fail("%s failed:\n%s%s" % (args, result.stdout, result.stderr))
    return result.stdout.strip()

def _as_numbers(version):
    return [int(part) for part in version.split(".")]

def _python_env(ctx):
    lock = ctx.path(ctx.attr.requirements)
    ctx.watch(lock)
    uv = ctx.which("uv") or fail("uv is not on PATH. `./run bazel ...` sets it up.")
    python = ctx.path("venv/bin/python")
    install = [uv, "pip", "install", "--compile-bytecode", "--python", python]
    _run(ctx, uv, "venv", "--no-project", "--python", ">=3.12", "venv")
    _run(ctx, *(install + ["-r", lock]))

    # An older JAX lives in a folder of its own, which a test puts ahead of the environment.
    newest = _run(ctx, python, "-c", "from importlib.metadata import version; print(version('jax'))")
    environments = {newest: {}}
    for version in sorted(ctx.attr.older_jax_versions, key = _as_numbers, reverse = True):
        folder = ctx.path("jax-" + version)
        _run(ctx, *(install + ["--no-deps", "--target", folder, "jax==" + version, "jaxlib==" + version]))
        environments[version] = {"PYTHONPATH": str(folder)}

    ctx.symlink(_run(ctx, python, "-c", "import sysconfig; print(sysconfig.get_path('include'))"), "python")
    ctx.symlink(_run(ctx, python, "-c", "import nanobind; print(nanobind.__path__[0])"), "nanobind")
    ctx.file("stamp.txt", _run(ctx, python, "-VV") + "\n" + ctx.read(lock))
    ctx.file("defs.bzl", "JAX_ENVIRONMENTS = %r\n" % environments)
    ctx.file("BUILD", _BUILD.format(python = python))

python_env = repository_rule(
    implementation = _python_env,
    attrs = {
        "older_jax_versions": attr.string_list(),
        "requirements": attr.label(),
    },
)

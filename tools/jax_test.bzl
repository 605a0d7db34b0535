"""A Python test that runs on several versions of JAX."""

load("@pypi//:defs.bzl", "JAX_ENVIRONMENTS")
load("@rules_python//python:defs.bzl", "py_test")

EVERY_JAX = JAX_ENVIRONMENTS.keys()
NEWEST_JAX = EVERY_JAX[:1]
OLDEST_JAX = EVERY_JAX[-1:]

def _quick_compiling(version):
    older_emitters = {"XLA_FLAGS": "--xla_cpu_use_fusion_emitters=false"} if version == "0.11.0" else {}
    return {"JAX_DISABLE_MOST_OPTIMIZATIONS": "1"} | older_emitters

def jax_test(name, jax_versions = NEWEST_JAX + OLDEST_JAX, deps = [], env = {}, optimized_on = EVERY_JAX, tags = [], **kwargs):
    """Declares `<name>.py` as one `py_test` a JAX version, and a suite of them called `name`.

    Args:
      name: the test's file, without `.py`.
      jax_versions: the versions to run on; by default the newest and the oldest.
      deps: its libraries, beside `//tests:devices`.
      env: environment variables.
      optimized_on: the versions on which XLA compiles as it does for users. On others it compiles more quickly.
      tags: Bazel tags, such as "manual".
      **kwargs: passed to `py_test`.
    """
    tests = {"%s_jax_%s" % (name, version): version for version in jax_versions}
    for test, version in tests.items():
        py_test(
            name = test,
            srcs = [name + ".py"],
            main = name + ".py",
            deps = deps + ["//tests:devices"],
            env = env | JAX_ENVIRONMENTS[version] | ({} if version in optimized_on else _quick_compiling(version)),
            tags = tags,
            **kwargs
        )
    native.test_suite(name = name, tests = tests.keys(), tags = tags)

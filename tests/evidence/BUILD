load("@rules_python//python:defs.bzl", "py_library")
load("//tools:jax_test.bzl", "NEWEST_JAX", "jax_test")

py_library(
    name = "support",
    srcs = [
        "gpt2.py",
        "sampling.py",
        "sources.py",
    ],
    deps = ["//jax:jaxact"],
)

jax_test(
    name = "libraries_test",
    timeout = "eternal",
    jax_versions = NEWEST_JAX + ["0.11.2"],  # Flax's tests need the older.
    tags = [
        "manual",
        "requires-network",
    ],
    deps = [":support"],
)

jax_test(
    name = "distilgpt2_test",
    timeout = "long",
    tags = [
        "exclusive",
        "manual",
        "requires-network",
    ],
    deps = [
        ":support",
        "//benchmarks:support",
    ],
)

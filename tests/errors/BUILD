load("@rules_python//python:defs.bzl", "py_library")
load("//tools:jax_test.bzl", "NEWEST_JAX", "jax_test")

py_library(
    name = "support",
    srcs = ["support.py"],
    visibility = ["//tests:__subpackages__"],
    deps = ["//jax:errors"],
)

[jax_test(
    name = name + "_test",
    data = glob(["stored/**"]),
    optimized_on = versions,
    deps = [
        ":support",
        "//benchmarks:support",
    ],
) for name, versions in {
    "accelerators": [],
    "causes": [],
    "cost": [],
    "donation": [],
    "dump": [],
    "explaining": [],
    "export": [],
    "known_sites": [],
    "overflow": NEWEST_JAX,
    "placement": [],
    "primitives": [],
    "running_ahead": NEWEST_JAX,
    "scopes": [],
    "suspending": [],
    "verdicts": NEWEST_JAX,
    "warnings": [],
}.items()]

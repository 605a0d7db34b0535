load("@rules_python//python:defs.bzl", "py_library")
load("//tools:jax_test.bzl", "jax_test")

py_library(
    name = "support",
    srcs = ["support.py"],
    visibility = ["//tests:__subpackages__"],
    deps = ["//jax:errors"],
)

[jax_test(
    name = name + "_test",
    data = glob(["stored/**"]),
    optimize = optimize,
    deps = [
        ":support",
        "//benchmarks:support",
    ],
) for name, optimize in {
    "accelerators": False,
    "causes": False,
    "cost": False,
    "donation": False,
    "dump": False,
    "explaining": False,
    "export": False,
    "known_sites": False,
    "overflow": True,
    "placement": False,
    "primitives": False,
    "running_ahead": True,
    "scopes": False,
    "suspending": False,
    "verdicts": True,
    "warnings": False,
}.items()]

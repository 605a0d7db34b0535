load("@rules_python//python:defs.bzl", "py_library")
load("//tools:jax_test.bzl", "jax_test")

py_library(
    name = "support",
    srcs = ["support.py"],
    visibility = ["//tests:__subpackages__"],
    deps = ["//jax:errors"],
)

[jax_test(
    name = name,
    deps = [":support"],
) for name in [
    "causes_test",
    "donation_test",
    "explaining_test",
    "known_sites_test",
    "overflow_test",
    "placement_test",
    "primitives_test",
    "running_ahead_test",
    "scopes_test",
    "suspending_test",
    "verdicts_test",
    "warnings_test",
]]

[jax_test(
    name = name,
    deps = [
        ":support",
        "//benchmarks:support",
    ],
) for name in [
    "accelerators_test",
    "cost_test",
]]

[jax_test(
    name = name,
    data = glob(["stored/**"]),
    deps = [":support"],
) for name in [
    "dump_test",
    "export_test",
]]

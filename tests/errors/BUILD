load("@rules_python//python:defs.bzl", "py_library")
load("//tools:jax_test.bzl", "jax_test")

py_library(
    name = "support",
    srcs = ["support.py"],
    visibility = ["//tests:__subpackages__"],
    deps = ["//jax:errors"],
)

# LLVM's optimizations take a fifth of the time, and do not bear on what these tests are about.
UNOPTIMIZED = {"JAX_DISABLE_MOST_OPTIMIZATIONS": "1"}

[jax_test(
    name = name,
    env = env,
    deps = [
        ":support",
        "//benchmarks:support",
    ],
) for name, env in {
    "accelerators_test": UNOPTIMIZED,
    "causes_test": UNOPTIMIZED,
    "cost_test": {},
    "donation_test": {},
    "explaining_test": {},
    "known_sites_test": UNOPTIMIZED,
    "overflow_test": {},
    "placement_test": UNOPTIMIZED,
    "primitives_test": UNOPTIMIZED,
    "running_ahead_test": {},
    "scopes_test": UNOPTIMIZED,
    "suspending_test": UNOPTIMIZED,
    "verdicts_test": {},
    "warnings_test": UNOPTIMIZED,
}.items()]

[jax_test(
    name = name,
    data = glob(["stored/**"]),
    deps = [":support"],
) for name in [
    "dump_test",
    "export_test",
]]

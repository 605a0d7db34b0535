load("@rules_python//python:defs.bzl", "py_library")
load("//tools:jax_test.bzl", "OLDEST_JAX", "jax_test")

py_library(
    name = "support",
    srcs = ["support.py"],
    deps = ["//jax:sharding"],
)

[jax_test(
    name = name,
    deps = [":support"],
) for name in [
    "check_function_test",
    "check_test",
    "differential_test",
    "flax_test",
    "report_test",
    "symbolic_test",
]]

# Flax NNX does not import on jax 0.12.2.
jax_test(
    name = "nnx_test",
    jax_versions = OLDEST_JAX,
    deps = [":support"],
)

jax_test(
    name = "example_test",
    data = ["//examples:plan_70b.py"],
    deps = ["//jax:sharding"],
)

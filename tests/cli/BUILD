load("@rules_python//python:defs.bzl", "py_library")
load("//tools:jax_test.bzl", "NEWEST_JAX", "jax_test")

py_library(
    name = "support",
    testonly = True,
    srcs = ["support.py"],
    visibility = ["//tests:__subpackages__"],
    deps = ["//jax:jaxact"],
)

jax_test(
    name = "command_test",
    data = ["//examples:cooling.py"],
    optimized_on = [],
    deps = [":support"],
)

jax_test(
    name = "processes_test",
    jax_versions = NEWEST_JAX,
    deps = [":support"],
)

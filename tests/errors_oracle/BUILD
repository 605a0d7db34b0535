load("@rules_python//python:defs.bzl", "py_library")
load("//tools:jax_test.bzl", "EVERY_JAX", "NEWEST_JAX", "jax_test")

py_library(
    name = "comparison",
    testonly = True,
    srcs = [
        "catalog.py",
        "comparison.py",
        "constructs.py",
        "programs.py",
        "reference.py",
    ],
    deps = ["//jax:errors"],
)

jax_test(
    name = "random_programs_test",
    optimized_on = NEWEST_JAX,
    deps = [":comparison"],
)

py_library(
    name = "forms",
    testonly = True,
    srcs = ["forms.py"],
    deps = [":comparison"],
)

jax_test(
    name = "one_verdict_test",
    optimized_on = [],
    deps = [":forms"],
)

jax_test(
    name = "sweep_test",
    timeout = "eternal",
    tags = ["manual"],
    deps = [
        ":comparison",
        ":forms",
    ],
)

py_library(
    name = "extremes",
    testonly = True,
    srcs = ["extremes.py"],
    deps = ["//jax:errors"],
)

jax_test(
    name = "census_test",
    jax_versions = EVERY_JAX,
    deps = [":extremes"],
)

[jax_test(
    name = name,
    deps = [":extremes"],
) for name in [
    "operations_test",
    "ranges_test",
]]

load("@rules_python//python:defs.bzl", "py_library")
load("//tools:jax_test.bzl", "jax_test")

py_library(
    name = "programs",
    srcs = ["programs.py"],
    deps = ["//jax:rewrite"],
)

[jax_test(
    name = name,
    deps = [":programs"],
) for name in [
    "rebuild_test",
    "walk_test",
]]

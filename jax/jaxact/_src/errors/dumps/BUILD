load("@rules_python//python:defs.bzl", "py_library")

py_library(
    name = "dumps",
    srcs = glob(["*.py"]),
    visibility = ["//jax/jaxact/_src/errors:__pkg__"],
    deps = ["//jax/jaxact/_src/errors/diagnose"],
)

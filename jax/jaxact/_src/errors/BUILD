load("@rules_python//python:defs.bzl", "py_library")

# Each folder is a layer, and is visible only to those above it.
py_library(
    name = "errors",
    srcs = glob(["*.py"]),
    visibility = ["//jax:__pkg__"],
    deps = [
        "//jax/jaxact/_src/errors/dumps",
        "//jax/jaxact/_src/errors/hooks",
    ],
)

load("@rules_python//python:defs.bzl", "py_library")

py_library(
    name = "diagnose",
    srcs = glob(["*.py"]),
    visibility = [
        "//jax/jaxact/_src/errors:__pkg__",
        "//jax/jaxact/_src/errors/dumps:__pkg__",
        "//jax/jaxact/_src/errors/hooks:__pkg__",
        "//jax/jaxact/_src/errors/runtime:__pkg__",
    ],
    deps = [
        "//jax/jaxact/_src/errors/passes",
        "//jax/jaxact/_src/errors/report",
    ],
)

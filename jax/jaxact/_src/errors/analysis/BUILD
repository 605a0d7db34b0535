load("@rules_python//python:defs.bzl", "py_library")

py_library(
    name = "analysis",
    srcs = glob(["*.py"]),
    visibility = [
        "//jax/jaxact/_src/errors:__pkg__",
        "//jax/jaxact/_src/errors/diagnose:__pkg__",
        "//jax/jaxact/_src/errors/hooks:__pkg__",
        "//jax/jaxact/_src/errors/passes:__pkg__",
        "//jax/jaxact/_src/errors/runtime:__pkg__",
    ],
    deps = [
        "//jax:source",
        "//jax/jaxact/_src/errors/report",
    ],
)

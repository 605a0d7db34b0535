load("@rules_python//python:defs.bzl", "py_binary", "py_library")

py_library(
    name = "support",
    srcs = glob(["support/**/*.py"]),
    visibility = ["//tests:__subpackages__"],
    deps = ["//jax:jaxact"],
)

[py_binary(
    name = source.removesuffix(".py"),
    srcs = [source],
    deps = [":support"],
) for source in glob(["*.py"])]

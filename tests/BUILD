load("@rules_python//python:defs.bzl", "py_library")

py_library(
    name = "devices",
    srcs = ["devices.py"],
    visibility = ["//tests:__subpackages__"],
    deps = ["@pypi"],
)

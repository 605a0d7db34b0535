load("@rules_python//python:defs.bzl", "py_library")
load("//tools:jax_test.bzl", "jax_test")

py_library(
    name = "support",
    testonly = True,
    srcs = ["support.py"],
    deps = ["//jax:dtypes"],
)

[jax_test(
    name = name,
    deps = [":support"],
) for name in [
    "buffers_test",
    "cast_test",
    "jax_arrays_test",
    "layers_test",
    "packing_test",
    "quantization_test",
]]

jax_test(
    name = "type_info_test",
    deps = [
        ":support",
        "//jax:jaxact",
    ],
)

jax_test(
    name = "sweep_test",
    timeout = "eternal",
    tags = ["manual"],
    deps = [":support"],
)

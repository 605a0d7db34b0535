load("//tools:jax_test.bzl", "jax_test")

jax_test(
    name = "examples_test",
    data = [
        "//:manual",
        "//examples:cooling.py",
    ],
    deps = ["//jax:jaxact"],
)

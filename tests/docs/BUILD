load("//tools:jax_test.bzl", "NEWEST_JAX", "jax_test")

jax_test(
    name = "examples_test",
    data = [
        "//:manual",
        "//examples:cooling.py",
    ],
    optimized_on = NEWEST_JAX,
    deps = ["//jax:jaxact"],
)

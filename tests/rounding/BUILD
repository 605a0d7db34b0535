load("//tools:jax_test.bzl", "NEWEST_JAX", "jax_test")

jax_test(
    name = "rounding_error_test",
    deps = [
        "//jax:errors",
        "//jax:numerics",
    ],
)

jax_test(
    name = "shares_test",
    jax_versions = NEWEST_JAX,
    deps = ["//jax:numerics"],
)

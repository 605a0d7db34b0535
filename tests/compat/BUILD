load("//tools:jax_test.bzl", "EVERY_JAX", "NEWEST_JAX", "jax_test")

jax_test(
    name = "contract_test",
    jax_versions = EVERY_JAX,
    deps = ["//jax:jaxact"],
)

jax_test(
    name = "drift_test",
    jax_versions = NEWEST_JAX,
    deps = [
        "//tests/cli:support",
        "//tests/errors:support",
    ],
)

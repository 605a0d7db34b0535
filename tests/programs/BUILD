load("//tools:jax_test.bzl", "NEWEST_JAX", "jax_test")

jax_test(
    name = "libraries_test",
    timeout = "long",
    data = [
        "diffrax_fit.py",
        "equinox_recurrent.py",
        "nnx_regression.py",
        "optax_accumulation.py",
        "//examples:diffrax_tank.py",
        "//examples:flax_classifier.py",
    ],
    deps = ["//tests/errors:support"],
)

jax_test(
    name = "research_test",
    timeout = "long",
    data = ["fork_server.py"] + glob(["research/*.py"]),
    jax_versions = NEWEST_JAX,
    optimized_on = [],
    deps = [
        "//jax:jaxact",
        "//tests/errors:support",
    ],
)

jax_test(
    name = "long_run_test",
    timeout = "long",
    data = ["long_run.py"],
    jax_versions = NEWEST_JAX,
    deps = ["//tests/cli:support"],
)

jax_test(
    name = "notebook_test",
    timeout = "long",
    data = glob(["research/*.py"]),
    jax_versions = NEWEST_JAX,
    deps = [
        "//jax:jaxact",
        "//tests/errors:support",
    ],
)

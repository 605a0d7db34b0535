load("@rules_cc//cc:defs.bzl", "cc_test")

cc_test(
    name = "primitive_util_test",
    srcs = ["primitive_util_test.cc"],
    # The tests' own code needs no speed, and compiles in a third of the time.
    copts = [
        "-O0",
        "-U_FORTIFY_SOURCE",
    ],
    deps = [
        "//xla:primitive_util",
        "@googletest//:gtest_main",
    ],
)

cc_test(
    name = "array_ops_test",
    srcs = ["array_ops_test.cc"],
    copts = ["-O1"],
    deps = [
        "//xla:array_ops",
        "//xla:kernels",
        "//xla:primitive_util",
        "@googletest//:gtest_main",
    ],
)

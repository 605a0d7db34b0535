load("@rules_cc//cc:defs.bzl", "cc_binary")
load("@rules_python//python:defs.bzl", "py_library")
load("//xla:copts.bzl", "COPTS")

cc_binary(
    name = "_jaxact.abi3.so",
    srcs = glob([
        "*.cc",
        "*.h",
    ]),
    copts = COPTS,
    # The wheel must not need a newer C++ library than a cluster has, nor lend its own to another module.
    linkopts = [
        "-l:libstdc++.a",
        "-Wl,--exclude-libs,ALL",
        "-Wl,--strip-all",
    ],
    linkshared = True,
    # Keeps nanobind's state apart from that of the installed jaxlib.
    local_defines = ["NB_DOMAIN=jaxact"],
    deps = [
        "//xla:array_ops",
        "//xla:kernels",
        "//xla:primitive_util",
        "@pypi//:nanobind",
    ],
)

py_library(
    name = "jaxlib",
    data = [
        "_jaxact.pyi",
        ":_jaxact.abi3.so",
    ],
    imports = ["."],
    visibility = [
        "//jax:__pkg__",
        "//tests/jaxlib:__pkg__",
    ],
    deps = ["@pypi"],
)

filegroup(
    name = "sources",
    srcs = glob([
        "**/*.cc",
        "**/*.h",
    ]),
    visibility = ["//:__pkg__"],
)

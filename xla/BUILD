load("@rules_cc//cc:defs.bzl", "cc_library")
load(":copts.bzl", "COPTS")

package(default_visibility = [
    "//jaxlib:__pkg__",
    "//tests/xla:__pkg__",
])

cc_library(
    name = "primitive_util",
    hdrs = [
        "native_limits.h",
        "primitive_util.h",
        "types.h",
    ],
)

cc_library(
    name = "kernels",
    srcs = glob(
        ["kernels/*"],
        exclude = ["kernels/kernels.h"],
    ),
    hdrs = [
        "block_format.h",
        "kernels/kernels.h",
    ],
    copts = COPTS,
    linkstatic = True,
    deps = [":primitive_util"],
)

cc_library(
    name = "array_ops",
    srcs = glob(["*.cc"]),
    hdrs = [
        "array_view.h",
        "cast.h",
        "chunks.h",
        "float_mode.h",
        "integer_blocks.h",
        "packing.h",
        "quantize.h",
        "thread_pool.h",
    ],
    copts = COPTS,
    linkopts = ["-pthread"],
    linkstatic = True,
    deps = [
        ":kernels",
        ":primitive_util",
    ],
)

filegroup(
    name = "sources",
    srcs = glob([
        "**/*.cc",
        "**/*.h",
    ]),
    visibility = ["//:__pkg__"],
)

load("@rules_python//python:defs.bzl", "py_binary", "py_library")

package(default_visibility = ["//visibility:public"])

# What every part needs to be importable.
py_library(
    name = "package",
    srcs = [
        "jaxact/__init__.py",
        "jaxact/_src/__init__.py",
        "jaxact/_src/compat/__init__.py",
        "jaxact/_src/compat/versions.py",
        "jaxact/_src/imports.py",
    ],
    data = ["jaxact/py.typed"],
    imports = ["."],
    deps = ["@pypi"],
)

py_library(
    name = "compat",
    srcs = glob(["jaxact/_src/compat/*.py"]),
    deps = [":package"],
)

py_library(
    name = "rewrite",
    srcs = glob(["jaxact/_src/rewrite/*.py"]),
    deps = [":compat"],
)

py_library(
    name = "source",
    srcs = glob(["jaxact/_src/source/*.py"]),
    deps = [":rewrite"],
)

py_library(
    name = "rounding",
    srcs = glob(["jaxact/_src/rounding/*.py"]),
    deps = ["//jax/jaxact/_src/errors"],
)

py_library(
    name = "process",
    srcs = glob(["jaxact/_src/process/**/*.py"]),
    data = ["jaxact.pth"],
    deps = [":rounding"],
)

[py_library(
    name = part,
    srcs = glob([
        "jaxact/%s.py" % part,
        "jaxact/_src/%s/**/*.py" % part,
    ]),
    deps = deps,
) for part, deps in {
    "dtypes": [
        ":compat",
        "//jaxlib",
    ],
    "errors": [":process"],
    "numerics": [":rounding"],
    "shapes": [":compat"],
    "sharding": [
        ":dtypes",
        ":shapes",
        ":source",
        "//jaxlib",
    ],
}.items()]

py_library(
    name = "jaxact",
    srcs = ["jaxact/__main__.py"] + glob(["jaxact/_src/cli/*.py"]),
    deps = [
        ":dtypes",
        ":errors",
        ":numerics",
        ":shapes",
        ":sharding",
    ],
)

py_binary(
    name = "command",
    srcs = ["jaxact/__main__.py"],
    main = "jaxact/__main__.py",
    deps = [":jaxact"],
)

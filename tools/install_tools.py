"""Installs the build tools from conda-forge into the folder named on the command line.

`./run` calls this with whatever Python the machine has, so it keeps to old syntax.
"""

import asyncio
import sys

import rattler

TOOLS = ["bazel==7.7.1", "buildifier", "gtest=1.18", "python=3.13", "uv"]
# The extension is compiled against an old glibc, so that its wheel installs wherever jaxlib does.
TOOLS += ["gxx=12", f"sysroot_{rattler.Platform.current()}=2.17"]


async def install(prefix: str) -> None:
    records = await rattler.solve(["conda-forge"], TOOLS, virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(records, prefix, show_progress=False)


if __name__ == "__main__":
    asyncio.run(install(sys.argv[1]))

"""Installs a wheel into this Python's environment, and runs the tests and benchmarks on JAX's default device.

    python tools/on_accelerator.py WHEEL [--stages tests sweeps benchmarks] [--logs DIR]

The environment supplies JAX for the device, and the wheel's other dependencies.
"""

import argparse
import concurrent.futures
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]

# Each file, and the number of processes to spread it over.
TESTS = {
    "errors/verdicts_test": 4,
    "errors/causes_test": 4,
    "errors/primitives_test": 2,
    "errors/overflow_test": 1,
    "errors/warnings_test": 1,
    "errors/donation_test": 2,
    "errors/explaining_test": 1,
    "errors/scopes_test": 1,
    "errors/running_ahead_test": 1,
    "errors/export_test": 1,
    "errors/dump_test": 1,
    "errors/known_sites_test": 3,
    "errors_oracle/operations_test": 3,
    "errors_oracle/random_programs_test": 2,
    "numerics/accuracy_test": 3,
    "numerics/functions_test": 1,
    "numerics/accurate_test": 1,
    "dtypes/jax_arrays_test": 2,
    "dtypes/quantization_test": 1,
    "dtypes/layers_test": 1,
    "rounding/rounding_error_test": 1,
}
SWEEPS = {"numerics/exhaustive_test": 4}
BENCHMARKS = [
    ["benchmarks/accelerator.py"],
    ["benchmarks/accelerator.py", "--scanned"],
    ["benchmarks/numerics.py", "bf16", "f32", "--powers", "26"],
]


def run_shard(name: str, index: int, count: int, logs: Path, limit: float | None) -> bool:
    """Whether it passed."""
    log, start = logs / f"{name.replace('/', '.')}.{index}.log", time.perf_counter()
    with log.open("w") as output, tempfile.TemporaryDirectory() as scratch:
        shard = {"TEST_TOTAL_SHARDS": str(count), "TEST_SHARD_INDEX": str(index), "TEST_TMPDIR": scratch}
        # The processes share one device.
        environment = os.environ | shard | {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
        command = [sys.executable, "-u", "-m", f"tests.{name.replace('/', '.')}"]
        try:
            done = subprocess.run(command, env=environment, stdout=output, stderr=output, timeout=limit)
            outcome = "passed" if done.returncode == 0 else "FAILED"
        except subprocess.TimeoutExpired:
            outcome = "TIMED OUT"
    tally = " ".join(re.findall(r"^Ran \d+ tests?|(?<=^OK )\(.*\)|(?<=^FAILED )\(.*\)", log.read_text(), re.MULTILINE))
    print(f"{outcome} {name} [{index + 1} of {count}] in {time.perf_counter() - start:.0f} s: {tally}", flush=True)
    return outcome == "passed"


def run_tests(files: dict[str, int], logs: Path, jobs: int, limit: float | None) -> bool:
    shards = [(name, index, count, logs, limit) for name, count in files.items() for index in range(count)]
    with concurrent.futures.ThreadPoolExecutor(jobs) as pool:
        return all([*pool.map(lambda shard: run_shard(*shard), shards)])


def main() -> int:
    stages = ["tests", "sweeps", "benchmarks"]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("wheel", type=Path)
    parser.add_argument("--stages", nargs="+", choices=stages, default=stages)
    parser.add_argument("--only", default="", metavar="REGEX", help="the test files to run")
    parser.add_argument("--logs", type=Path, default=Path("build/accelerator"), help="the folder for the tests' output")
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="test processes at a time")
    parser.add_argument("--limit", type=float, metavar="SECONDS", help="for one test process")
    options = parser.parse_args()
    logs = options.logs.resolve()
    logs.mkdir(parents=True, exist_ok=True)
    subprocess.run(
        [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--force-reinstall", options.wheel], check=True
    )
    os.chdir(ROOT)

    files = (TESTS if "tests" in options.stages else {}) | (SWEEPS if "sweeps" in options.stages else {})
    chosen = {name: count for name, count in files.items() if re.search(options.only, name)}
    results = [run_tests(chosen, logs, options.jobs, options.limit)]
    for command in BENCHMARKS if "benchmarks" in options.stages else ():
        module = command[0].removesuffix(".py").replace("/", ".")
        results.append(subprocess.run([sys.executable, "-m", module, *command[1:]]).returncode == 0)
    return int(not all(results))


if __name__ == "__main__":
    sys.exit(main())

"""Runs a seeded sample of the tests of eight JAX libraries under `pytest --jaxact`.

A test that passes without jaxact must pass with it, or report a fault that it really makes. Each library runs on
one version of JAX, and is skipped on the others.
"""

import collections
import importlib.metadata
import math
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from absl import flags
from absl.testing import absltest, parameterized

from tests.evidence import sampling, sources

NAMES = [library.name for library in sources.LIBRARIES]

SEED = flags.DEFINE_integer("seed", 1, "Chooses the sample. A larger count with the same seed extends it.")
COUNT = flags.DEFINE_integer("count", 600, "Tests in all, spread evenly over the libraries.", lower_bound=1)
CHOSEN = flags.DEFINE_list("libraries", NAMES, "The libraries to run.")
LIMIT = flags.DEFINE_float("limit", 20, "CPU seconds after which a test is stopped, and counted as too slow.")
COMPARE = flags.DEFINE_bool("compare", False, "Run the whole sample plain too, and print the ratio of CPU time.")
OUTCOMES = flags.DEFINE_string("outcomes", None, "A folder for the outcomes. A run carries on from those it holds.")
CACHE = flags.DEFINE_string("cache", None, "A folder that keeps the downloads between runs.")
CHECKOUTS = flags.DEFINE_string("checkouts", None, "A folder of git clones, for libraries whose sdists have no tests.")
flags.register_validator("libraries", lambda names: names and set(names) <= set(NAMES), f"Choose from {NAMES}.")

VERDICTS = ("passed", "warned", "reported", "crashed or changed", "broken anyway", "too slow", "skipped")

# The library, a test's name, and what its report has to show.
REAL_FAULTS = [
    # The test asks for a debiased mean before the first update.
    ("optax", "test_mean_variance_ema_match_standard", "x / (1 - ema_decay**count)"),
    # The test passes in a NaN, to see that it comes out.
    ("optax", "test_included_nonfinite_values_are_not_silently_removed", "jnp.square(a)"),
    # After too many NaN gradients in a row, the optimiser is meant to apply one.
    ("optax", "test_apply_if_finite", "jnp.arctanh(x)"),
    # The line search is led to log(0), to see it fail and print why.
    ("optax", "test_failure_inf_value", "jnp.log(x)"),
    # The data starts and ends with NaNs, which the test expects in the result.
    ("diffrax", "test_interpolation_coeffs", "already NaN"),
    # The test passes in a mean of 0, to see it refused.
    ("numpyro", "requires_positive_mean", "jnp.divide(concentration, mean)"),
    # The test passes in a subnormal, and expects the infinite gradient.
    ("numpyro", "test_log1mexp_grad_stable", "1 / 1e-40"),
    # The test passes in a positive number, and expects the NaN.
    ("numpyro", "test_log1mexp_bounds_handling", "made a NaN"),
    # Unintended: a negative number is given to a power transform.
    ("numpyro", "test_compose_transform_with_intermediates", "jnp.power(x, self.exponent)"),
    # Unintended: for a constant chain, the index is one past the end.
    ("blackjax", "test_ess_returns_zero_for_numerically_degenerate_chains", "mask.at[indices].set"),
]


def verdict(checked, plain):
    if checked["outcome"] == "passed":
        return "warned" if checked["warnings"] else "passed"
    if checked["outcome"] in ("too slow", "skipped"):
        return checked["outcome"]
    if plain["outcome"] == "failed":
        return "broken anyway"
    return "reported" if checked["outcome"] == "reported" else "crashed or changed"


def is_a_real_fault(library, record):
    return any(
        name == library.name and re.search(test, record["test"]) and shown in record["text"]
        for name, test, shown in REAL_FAULTS
    )


def cost(checked, plain):
    """CPU time over that of plain JAX, for the tests that passed both ways."""
    keys = [key for key in checked if checked[key]["outcome"] == plain[key]["outcome"] == "passed"]
    with_checks, without = (sum(records[key]["seconds"] for key in keys) for records in (checked, plain))
    return f"{with_checks:.0f} s / {without:.0f} s = {with_checks / without:.2f}x CPU time" if keys else "none to time"


class LibrariesTest(parameterized.TestCase):
    @parameterized.named_parameters((library.name, library) for library in sources.LIBRARIES)
    def test_sample(self, library):
        if library.name not in CHOSEN.value:
            self.skipTest("Not among --libraries.")
        if importlib.metadata.version("jax") != library.jax:
            self.skipTest(f"{library.name} runs on jax {library.jax}.")
        if not library.sdist_has_tests and not CHECKOUTS.value:
            self.skipTest(f"The sdist of {library.name} has no tests. Clone it into a folder, and pass --checkouts.")
        cache = Path(CACHE.value or self.enter_context(tempfile.TemporaryDirectory())).resolve()
        folders = sources.fetch(library, cache, CHECKOUTS.value), sources.fetch_requirements(cache)
        outcomes = Path(OUTCOMES.value or tempfile.mkdtemp(dir=os.environ.get("TEST_UNDECLARED_OUTPUTS_DIR")))
        outcomes.mkdir(parents=True, exist_ok=True)
        stem = outcomes.resolve() / f"{library.name}_seed_{SEED.value}"
        print(f"{library.name}: outcomes go to {stem}_*.jsonl", flush=True)

        checked = self.run_sample(library, *folders, Path(f"{stem}_checked.jsonl"), "--jaxact")
        failed = [key for key, record in checked.items() if record["outcome"] in ("failed", "reported")]
        only = [] if COMPARE.value else [f"--only={key}" for key in failed]
        plain = self.run_sample(library, *folders, Path(f"{stem}_plain.jsonl"), *only) if COMPARE.value or only else {}

        verdicts = {key: verdict(record, plain.get(key)) for key, record in checked.items()}
        counts = collections.Counter(verdicts.values())
        figures = [f"{counts[name]} {name}" for name in VERDICTS] + ([cost(checked, plain)] if COMPARE.value else [])
        print(f"{library.name} {library.version} on jax {library.jax}: {', '.join(figures)}", flush=True)
        wrong = [
            f"{record['test']}: {verdicts[key]}\n{record['text']}"
            for key, record in checked.items()
            if verdicts[key] == "crashed or changed"
            or (verdicts[key] == "reported" and not is_a_real_fault(library, record))
        ]
        if wrong:
            self.fail("\n\n".join(wrong))
        self.assertGreater(counts["passed"] + counts["warned"], 0, f"No test passed. See {stem}_checked.log.")

    def run_sample(self, library, root, requirements, outcomes, *options):
        """One process runs the sample. Another takes over only after a test that is too slow, or kills it."""
        command = [
            *(sys.executable, "-m", "pytest", library.tests, f"--rootdir={root}", "--tb=short"),
            *("-p", "sampling", "-p", "jaxact._src.cli.pytest_plugin", "-p", "no:cacheprovider"),
            # The libraries' own settings need more plugins, and make an error of every warning.
            *("-o", "addopts=", "-o", "filterwarnings=", "--continue-on-collection-errors"),
            *(f"--ignore={library.tests}/{path}" for path in library.left_out),
            *(f"--sample-seed={SEED.value}", f"--sample-size={math.ceil(COUNT.value / len(CHOSEN.value))}"),
            *(f"--limit={LIMIT.value}", f"--outcomes={outcomes}", *options),
        ]
        # The plugin is imported by its bare name, because some libraries have a package called `tests` too.
        path = [root, Path(sampling.__file__).parent, *sys.path, requirements]
        environment = os.environ | {
            "PYTHONPATH": os.pathsep.join(map(os.path.abspath, path)),
            "PYTHONHASHSEED": "0",
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        }
        while True:
            before = sampling.read(outcomes)
            with outcomes.with_suffix(".log").open("a") as log:
                status = subprocess.run(command, cwd=root, env=environment, stdout=log, stderr=log).returncode
            records = sampling.read(outcomes)
            new = [record for key, record in records.items() if record != before.get(key)]
            unfinished = [record for record in records.values() if record["outcome"] == "started"]
            for record in unfinished:
                sampling.append(outcomes, record | {"outcome": "failed", "text": f"The process ended with {status}."})
            if not unfinished and not any(record["outcome"] == "too slow" for record in new):
                self.assertIn(status, (0, 1, 5), f"pytest itself failed. See {log.name}.")  # 5: none left to run.
                return records


if __name__ == "__main__":
    absltest.main()

"""A long run with faults: it goes on under "warn", and under "raise" leaves a dump that needs none of its code."""

import json
import re
from pathlib import Path

import numpy as np
from absl.testing import absltest, parameterized

from jaxact.errors import load
from tests.cli.support import Case

SOURCE = Path(__file__).with_name("long_run.py").read_text()
LINES = {mark: SOURCE[: SOURCE.index(f"# The bad {mark}")].count("\n") + 1 for mark in ("batches", "token")}


class LongRunTest(Case):
    def setUp(self):
        super().setUp()
        self.write("train.py", SOURCE)

    @parameterized.named_parameters(("state_stays_sound", ["--skip"]), ("state_turns_nan", []))
    def test_warn(self, options):
        self.assertEqual(self.python("train.py", "plain", *options)[0], 0)
        status, _, stderr = self.jaxact("--nan=warn", "--oob=warn", "--log=log", "train.py", "checked", *options)
        self.assertEqual(status, 0, stderr)
        np.testing.assert_array_equal(np.load(self.folder / "checked.npy"), np.load(self.folder / "plain.npy"))
        log = [json.loads(line) for line in (self.folder / "log").read_text().splitlines()]
        found = [(entry["kind"], entry["line"], entry["call"]) for entry in log]
        self.assertEqual(found, [("nan", LINES["batches"], 300), ("oob", LINES["token"], 1000)])
        self.assertEqual(re.findall(r"in (\d+) calls?\n", stderr), ["3", "1"])
        peaks = [*map(int, re.findall(r"peak (\d+)", stderr))]
        self.assertLess(peaks[-1], 1.02 * peaks[2])

    def test_raise(self):
        status, _, stderr = self.jaxact("--dump=dumps", "train.py", "checked")
        self.assertEqual(status, 1)
        report = stderr[stderr.index("NaNError") : stderr.index("jaxact: saved")]
        self.assertIn("call 300 of step", report)
        (self.folder / "train.py").unlink()
        self.assertEqual(self.jaxact("replay", "dumps"), (1, "", report))
        arguments = load(self.folder / "dumps")
        self.assertEqual((arguments["state['moments'][0].count"], arguments["counts"].argmin()), (299, 3))


if __name__ == "__main__":
    absltest.main()

"""A saved call gives back its arguments, and its report from a new run."""

import contextlib
import errno
import io
import json
import os
import shutil
from pathlib import Path
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
from absl.testing import absltest, parameterized
from jax import P, lax
from jax.sharding import AxisType, NamedSharding

import jaxact
from jaxact._src.errors.dumps.reading import Dump
from jaxact._src.errors.report import render
from jaxact.errors import DumpError, load

jax.config.update("jax_num_cpu_devices", 4)

STORED = Path(__file__).parent / "stored" / "dump_1"
X = np.array([[4.0, 1.0], [9.0, -1.0]], np.float32)


def on_a_mesh(axis_type):
    return jax.make_mesh((2, 2), ("a", "b"), axis_types=(axis_type,) * 2, devices=jax.devices("cpu"))


def donated():
    step = jax.jit(lambda state, x: {"w": state["w"] * jnp.sqrt(x).sum()}, donate_argnums=0)
    return step({"w": jnp.arange(1e5)}, X)


def in_loops():
    def outer(total, row):
        return lax.fori_loop(0, 2, lambda i, total: total + jnp.asarray(X)[row[i], 0], total), None

    return jax.jit(lambda rows: lax.scan(outer, 0.0, rows, reverse=True))(np.array([[0, -7], [1, 1]]))


def masked_first():
    return jax.jit(lambda x: jnp.where(jnp.eye(2), jnp.log(-jnp.abs(x))[::-1], 0))(X)


def in_a_gradient():
    return jax.jit(jax.grad(lambda x, scale: jnp.linalg.norm(x * scale)))(X, 0.0)


def eager():
    return np.asarray(jnp.sqrt(-jnp.abs(X))[1] + 1)


def with_callbacks():
    def step(total, x):
        jax.debug.callback(lambda _: None, x)
        return total + jnp.sqrt(jax.pure_callback(lambda x: 1 - x, x, x)), None

    return jax.jit(lambda xs: lax.scan(step, 0.0, xs))(np.arange(4, dtype=np.float32))


def with_a_ref():
    def update(ref):
        ref[...] = jnp.log(ref[...])

    return jax.jit(update)(jax.new_ref(jnp.array(X)))


def in_float64():
    with jax.enable_x64():
        return jax.jit(lambda x: jnp.arccos(x))(np.float64(1 + 1e-12)).block_until_ready()


def with_a_factorization():
    return jax.jit(lambda a: jnp.linalg.cholesky(a))(X)


def overflowing():
    return jax.jit(lambda x: x * x)(jnp.array([1, 300], jnp.float16))


def sharded(axis_type=AxisType.Auto):
    mesh = on_a_mesh(axis_type)
    with jax.set_mesh(mesh):
        x = jax.device_put(X, NamedSharding(mesh, P("a", "b")))
        return jax.jit(lambda x, y: jnp.sqrt(x) + y, donate_argnums=0)(x, np.float32(1)).block_until_ready()


def explicitly_sharded():
    return sharded(AxisType.Explicit)


def mapped():
    specs = {"in_specs": P("a", "b"), "out_specs": P(None, "b")}
    return jax.jit(jax.shard_map(lambda x: lax.psum(jnp.sqrt(x), "a"), mesh=on_a_mesh(AxisType.Auto), **specs))(X)


PROGRAMS = [
    *(donated, in_loops, masked_first, in_a_gradient, eager, with_callbacks, with_a_ref, in_float64),
    *(with_a_factorization, overflowing, sharded, explicitly_sharded, mapped),
]


def explained(folder):
    dump = Dump.open(folder)
    assert dump.manifest.recipe, dump.manifest.shortfall
    return dump.explain(dump.manifest.recipe)


class DumpTest(parameterized.TestCase):
    def setUp(self):
        self.folder = Path(self.create_tempdir(), "dumps")
        self.stderr = self.enterContext(contextlib.redirect_stderr(io.StringIO()))

    def dump(self, program):
        with self.assertRaises(jaxact.JaxValueError) as caught:
            jaxact.enable(all="raise", dump=self.folder)
            try:
                program()
            finally:
                jaxact.disable()
        return caught.exception

    @parameterized.named_parameters((program.__name__, program) for program in PROGRAMS)
    def test_a_replay_gives_the_same_origin(self, program):
        error = self.dump(program)
        self.assertEqual(render.report(explained(self.folder)), str(error))
        self.assertEqual((self.folder / "1" / "report.txt").read_text(), f"{type(error).__name__}: {error}\n")

    def test_arguments_of_every_kind(self):
        narrow = {
            name: jnp.arange(4).astype(name) for name in ("bfloat16", "float8_e4m3fn", "int4", "bool", "complex64")
        }
        key, step = (
            jax.random.key(7),
            jax.jit(lambda w, more, key, x, rate: (w + jnp.log(x).sum(), more), donate_argnums=0),
        )
        error = self.dump(lambda: step(jnp.arange(1e5), narrow, key, X, rate=0.5))
        found = load(self.folder)
        self.assertEqual(found.pop("key"), key)
        expected = {"w": np.arange(1e5, dtype="f"), "x": X, "rate": np.float32(0.5)}
        expected |= {f"more['{name}']": np.asarray(array) for name, array in narrow.items()}
        self.assertCountEqual(found, expected)
        for name, array in expected.items():
            np.testing.assert_array_equal(found[name], array, strict=True)
        self.assertEqual(render.report(explained(self.folder)), str(error))

    def test_the_program_runs_with_stock_jax(self):
        self.dump(with_callbacks)
        program = jax.export.deserialize(bytearray((self.folder / "1" / "program.exported").read_bytes()))
        self.assertTrue(np.isnan(program.call(*load(self.folder).values())[0]))

    def test_a_replay_really_runs(self):
        self.dump(lambda: jax.jit(lambda x: jnp.sqrt(x))(X))
        np.savez(self.folder / "1" / "arguments.npz", **{"0": X[::-1] * 3})
        origin = explained(self.folder)
        self.assertEqual((origin.element, origin.operands), ((0, 1), (-3,)))
        np.savez(self.folder / "1" / "arguments.npz", **{"0": abs(X)})
        self.assertIsNone(explained(self.folder))

    def test_an_earlier_dump_is_kept(self):
        self.dump(donated)
        self.dump(masked_first)
        self.assertEqual(([*load(self.folder)], [*load(self.folder / "1")]), (["x"], ["state['w']", "x"]))
        self.assertEqual(os.stat(self.folder / "2").st_mode & 0o077, 0)

    def test_a_full_disk_leaves_the_error_and_no_part_of_a_dump(self):
        with mock.patch.object(np, "save", side_effect=OSError(errno.ENOSPC, "No space left on device")):
            self.assertIsInstance(self.dump(donated), jaxact.NaNError)
        self.assertEmpty([*self.folder.iterdir()])
        self.assertIn("could not save the call", self.stderr.getvalue())

    def test_format_1(self):
        origin = explained(STORED)
        self.assertEqual(
            (origin.line, origin.operands, origin.element, origin.iterations[0].index), (9, (-1,), (1,), 1)
        )
        found = load(STORED)
        np.testing.assert_array_equal(found["rows"], X)
        self.assertEqual((found["state['w']"].dtype, found["key"]), (jnp.bfloat16, jax.random.key(3)))

    @parameterized.product(
        name=["manifest.json", "arguments.npz", "following.exported"],
        damage=[
            None,
            lambda data: b"",
            lambda data: data[: len(data) // 2],
            lambda data: data[:190] + bytes([data[190] ^ 1]) + data[191:],
        ],
    )
    def test_damage(self, name, damage):
        path = Path(shutil.copytree(STORED, self.folder, copy_function=shutil.copyfile), name)
        path.write_bytes(damage(path.read_bytes())) if damage else path.unlink()
        self.assertRaisesRegex(DumpError, f"damaged: {name}", explained, self.folder)

    def test_what_is_no_dump(self):
        self.assertRaisesRegex(DumpError, "not a folder", load, self.folder)
        self.folder.mkdir()
        self.assertRaisesRegex(DumpError, "There is no dump", load, self.folder)
        (self.folder / "manifest.json").write_text(json.dumps({"format": "jaxact.dump", "version": 99}))
        self.assertRaisesRegex(DumpError, "format 99.*Upgrade", load, self.folder)


if __name__ == "__main__":
    absltest.main()

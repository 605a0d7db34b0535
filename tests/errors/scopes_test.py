"""Scopes, deferred errors, `checked` under transformations, and what checking must leave unchanged."""

import gc
import pickle
import threading
import traceback
import types
import weakref

import jax
import jax.numpy as jnp
import numpy as np
from absl.testing import absltest, parameterized
from jax import lax
from jax.experimental import io_callback, serialize_executable
from jax.experimental.xla_metadata import set_xla_metadata

import jaxact
from jaxact import error_checking_behavior, raise_if_error, set_error_if
from tests.errors.support import error_of, marked_fault

BAD = np.array([1.0, -1.0], np.float32)


@jax.jit
def root(x):
    return jnp.sqrt(x)  # FAULT: nan


def positive(x):
    set_error_if(x <= 0, "not positive")  # FAULT: user
    return x * 2


class ScopeTest(parameterized.TestCase):
    def test_a_program_compiled_under_other_settings_is_not_reused(self):
        for _ in range(3):
            root(BAD)
            self.assertIsInstance(error_of(root, BAD, nan="raise"), jaxact.NaNError)
            self.assertIsNone(error_of(root, BAD, all="raise", nan="ignore"))
            self.assertIsNone(error_of(root, BAD, oob="raise"))

    def test_a_category_left_out_keeps_the_enclosing_value(self):
        nested = error_checking_behavior(oob="ignore")(root)
        self.assertIsInstance(error_of(nested, BAD), jaxact.NaNError)
        self.assertIsNone(error_of(error_checking_behavior(nan="ignore")(root), BAD))

    def test_settings_are_restored_after_an_exception_which_gets_the_report(self):
        with self.assertRaises(KeyError) as caught, error_checking_behavior(all="raise"):
            jnp.log(BAD)
            root(BAD)
            raise KeyError
        self.assertIn("sqrt(-1)", caught.exception.__notes__[0])
        root(BAD)
        raise_if_error()

    def test_scopes_are_per_thread(self):
        found = []
        with error_checking_behavior(all="raise"):
            for work in (lambda: found.append(root(BAD)), lambda: found.append(error_of(root, BAD))):
                thread = threading.Thread(target=work)
                thread.start()
                thread.join()
        self.assertIsInstance(found[1], jaxact.NaNError)

    def test_a_scope_inside_jit(self):
        @jax.jit
        def function(x, y):
            with error_checking_behavior(nan="raise"):
                x = jnp.log(x)
            return x, jnp.sqrt(y)

        for _ in range(2):
            function(1.0, -1.0)
            raise_if_error()
            function(-1.0, 1.0)
            self.assertRaisesRegex(jaxact.NaNError, "log", raise_if_error)

    @parameterized.parameters({"all": "stop"}, {"nan": True}, {"oob": ["raise"]}, {"divide": ""}, {"strict": "yes"})
    def test_bad_values(self, **options):
        self.assertRaisesRegex(ValueError, next(iter(options)), error_checking_behavior, **options)

    def test_bad_categories(self):
        self.assertRaisesRegex(ValueError, "'nans'", jaxact.ignore, "nans")
        self.assertRaisesRegex(ValueError, "'nans'", set_error_if, True, "text", "nans")

    @parameterized.parameters(jax.jit, lambda f: f)
    def test_strict(self, wrap):
        logs, ratios = wrap(lambda x: jnp.where(x > 0, jnp.log(x), 0)), wrap(lambda x: jnp.where(x < 1, 1 / (x - 1), 0))
        for function, kind in ((logs, "nan"), (ratios, "divide")):
            self.assertIsNone(error_of(function, jnp.asarray(BAD)))
            self.assertEqual(error_of(function, jnp.asarray(BAD), all="raise", strict=True).origin.kind, kind)

    def test_an_eager_result_that_nothing_uses_is_an_error(self):
        for function in (jnp.log, lambda x: jnp.log(x).sum(), jax.vmap(root), jax.grad(lambda x: root(x).sum())):
            self.assertEqual(error_of(function, BAD).origin.effect.reached, "end")

    def test_settings_do_not_reach_xla(self):
        def lowered():
            with set_xla_metadata(own="kept"):
                return jax.jit(lambda x: x.at[9].get(mode="clip") * 2).lower(BAD).as_text()

        with error_checking_behavior(all="raise"):
            checked = lowered()
        self.assertEqual(checked, lowered())
        self.assertIn("kept", checked)

    @parameterized.parameters(
        np.asarray, str, jax.device_get, lambda y: y.tolist(), lambda y: float(jax.device_put(y)[1])
    )
    def test_every_way_to_the_host(self, read):
        error = error_of(lambda: jnp.nan_to_num((y := jnp.log(BAD), read(y))[0]))
        self.assertEqual(error.origin.effect.reached, "host")

    def test_the_call_number_and_the_first_error(self):
        step = jax.jit(lambda x: jnp.sqrt(x))
        error = error_of(lambda: [step(jnp.full(300_000, 3.0 - i)) for i in range(9)])
        self.assertEqual((error.origin.call, error.origin.operands), (5, (-1.0,)))

    def test_a_numpy_buffer_that_is_reused(self):
        slow = jax.jit(lambda x, w: jnp.sqrt(x) + jnp.linalg.matrix_power(w, 64).sum())

        def run():
            batch = np.ones(3)  # JAX converts float64 at once, where it may read float32 in place, later.
            for value in (1, 1, -7, 1):
                batch[:] = value
                slow(batch, jnp.eye(300))

        self.assertEqual(error_of(run).origin.operands, (-7.0,))

    def test_an_origin_in_an_earlier_call_is_named(self):
        error = error_of(lambda: jax.jit(lambda values: values + 1)(jnp.log(BAD)))
        self.assertEqual((error.origin.operation, error.origin.effect.argument), ("log", "argument values"))

    def test_nothing_is_kept_alive(self):
        with error_checking_behavior(all="raise"):
            x = jnp.arange(3.0) - 1
            logs = jnp.log(x)
            jnp.where(x > 0, logs, root(x * x))
        references = weakref.ref(x), weakref.ref(logs)
        del x, logs
        gc.collect()
        self.assertEqual([reference() for reference in references], [None, None])


TRANSFORMS = {
    "eager": lambda f: f,
    "jit": jax.jit,
    "grad": jax.grad,
    "jit_grad_remat": lambda f: jax.jit(jax.grad(jax.checkpoint(f))),
    "grad_jit": lambda f: jax.grad(jax.jit(f)),
    "jvp": lambda f: lambda x: jax.jvp(f, (x,), (x,)),
    "vmap": lambda f: lambda x: jax.vmap(f)(jnp.array([1, x])),
    "scan": lambda f: lambda x: lax.scan(lambda _, v: (None, f(v)), None, jnp.array([1, x])),
    "while": lambda f: lambda x: lax.while_loop(lambda s: s[0] < 1, lambda s: (1, f(s[1])), (0, x)),
    "cond": lambda f: lambda x: lax.cond(x > -5, f, jnp.abs, x),
    "vmapped_cond": lambda f: lambda x: jax.vmap(lambda v: lax.cond(v > -5, f, jnp.abs, v))(jnp.array([-9, x])),
    "vmapped_while": lambda f: (
        lambda x: jax.vmap(lambda v: lax.while_loop(lambda v: jnp.abs(v) < 5, lambda v: f(v) + 9, v))(
            jnp.array([-9, x])
        )
    ),
    "custom_jvp": lambda f: jax.jit(_with_custom_jvp(f)),
}


def _with_custom_jvp(function):
    function = jax.custom_jvp(function)
    function.defjvps(lambda tangent, *_: tangent)
    return function


class SetErrorIfTest(parameterized.TestCase):
    @parameterized.named_parameters(TRANSFORMS.items())
    def test_under(self, transform):
        transform(positive)(1.0)
        raise_if_error()
        transform(positive)(-1.0)
        with self.assertRaisesRegex(jaxact.JaxValueError, "not positive") as caught:
            raise_if_error()
        self.assertEqual((caught.exception.origin.line, "user"), marked_fault(positive))
        raise_if_error()

    def test_the_first_error_wins(self):
        jax.jit(lambda x: [set_error_if(x > n, f"over {n}") for n in (5, 2, 1)])(3)
        set_error_if(True, "later")
        self.assertRaisesRegex(jaxact.JaxValueError, "over 2", raise_if_error)

    def test_a_category_applies_only_where_it_is_on(self):
        report = jax.jit(lambda x: set_error_if(x > 0, "too far", "oob"))
        self.assertIsNone(error_of(report, 1, nan="raise"))
        self.assertIsInstance(error_of(report, 1, oob="raise"), jaxact.BoundsError)

    def test_raise_if_error_refuses_a_trace(self):
        self.assertRaisesRegex(ValueError, "cannot run under jit", jax.jit(lambda: raise_if_error()))

    def test_a_message_cannot_steer_the_terminal(self):
        self.assertIn("\\x1b[2J", str(error_of(set_error_if, True, "\x1b[2J")))


class CheckedTest(parameterized.TestCase):
    @parameterized.named_parameters(TRANSFORMS.items())
    def test_under(self, transform):
        transform(jaxact.checked(root))(4.0)
        with self.assertRaises(jaxact.NaNError) as caught:
            transform(jaxact.checked(root))(-4.0)
        self.assertEqual((caught.exception.origin.line, "nan"), marked_fault(root))

    @parameterized.product(outer=[jax.grad, lambda f: jax.jit(jax.grad(f))], inner=[jax.jit, lambda f: f])
    def test_the_backward_pass_of_grad_outside(self, outer, inner):
        function = jaxact.checked(inner(lambda x: jnp.linalg.norm(x)))
        np.testing.assert_allclose(outer(function)(jnp.array([3.0, 4.0])), [0.6, 0.8])
        self.assertRaisesRegex(jaxact.NaNError, "backward pass", outer(function), jnp.zeros(2))

    @parameterized.named_parameters(
        ("attribute", lambda box, y: setattr(box, "weights", y)),
        ("ref", lambda box, y: setattr(box, "weights", jax.new_ref(y))),
        ("used_too", lambda box, y: (setattr(box, "weights", y), jnp.nan_to_num(y))),
        ("dlpack", lambda box, y: y.__dlpack__()),
        ("shard", lambda box, y: y.addressable_data(0)),
    )
    def test_an_eager_nan_that_is_stored(self, store):
        function = jaxact.checked(lambda box, x: store(box, jnp.log(x)))
        function(types.SimpleNamespace(), jnp.ones(2))
        self.assertRaisesRegex(jaxact.NaNError, r"log\(-1\)", function, types.SimpleNamespace(), jnp.asarray(BAD))

    def test_garbage_is_not_stored(self):
        def function(x):
            cycle = [jnp.log(x)]
            cycle.append(cycle)
            return jnp.nan_to_num(cycle[0])

        np.testing.assert_array_equal(jaxact.checked(function)(jnp.asarray(BAD)), [0, 0])

    def test_static_and_keyword_arguments(self):
        function = jaxact.checked(jax.jit(lambda n, x, *, name, y: jnp.log(x - n * y), static_argnames=("n", "name")))
        for y in (1.0, 1.0):
            function(1, 2.0, y=y, name="a")
        self.assertRaisesRegex(jaxact.NaNError, r"log\(-1\)", function, 1, 2.0, y=3.0, name="a")

    def test_replay_stops_at_the_line_with_its_variables(self):
        @jax.jit
        def function(x):
            shifted = x - 2
            return jnp.log(shifted)

        error = pickle.loads(pickle.dumps(original := error_of(function, jnp.array([3.0, 1.0]))))
        self.assertEqual((type(error), str(error)), (jaxact.NaNError, str(original)))
        self.assertRaisesRegex(RuntimeError, "another process", error.replay)
        try:
            original.replay()
        except jaxact.NaNError as again:
            frames = [frame for frame, _ in traceback.walk_tb(again.__traceback__) if "shifted" in frame.f_locals]
        np.testing.assert_array_equal(frames[0].f_locals["shifted"], [1, -1])

    @parameterized.parameters(jax.pure_callback, io_callback)
    def test_side_effects_happen_once(self, callback):
        seen = []

        def host(x):
            seen.append("host")
            return x - 2

        def function(x):
            jax.debug.callback(lambda: seen.append("debug"), ordered=True)
            return jnp.sqrt(callback(host, x, x))  # FAULT: nan

        error = error_of(jax.jit(function), jnp.ones(2))
        jax.effects_barrier()
        self.assertEqual(((error.origin.line, "nan"), sorted(seen)), (marked_fault(function), ["debug", "host"]))

    def test_a_replay_does_not_print(self):
        seen = []
        error_of(jax.jit(lambda x: (jax.debug.callback(seen.append, x), jnp.sqrt(x))), BAD)
        jax.effects_barrier()
        self.assertLen(seen, 1)

    def test_results_gradients_and_random_streams_keep_their_bits(self):
        def loss(w, key):
            x = jax.random.normal(key, (64, 16))
            x = x / jnp.sqrt((x * x).sum(-1, keepdims=True))
            x = lax.while_loop(lambda x: x.std() < 1, lambda x: x * 1.3 + 0.1, x)
            return (jax.nn.softmax(x @ w)[jax.random.randint(key, (9,), 0, 64)] ** 2).sum(), jax.random.split(key)

        for dtype in (jnp.float32, jnp.bfloat16):
            step, w = jax.jit(jax.value_and_grad(loss, has_aux=True)), jnp.eye(16, dtype=dtype)
            for seed in range(3):
                outputs = jaxact.checked(step)(w, jax.random.key(seed)), step(w, jax.random.key(seed))
                for ours, stock in zip(*map(jax.tree.leaves, outputs)):
                    self.assertTrue((ours == stock).all())

    def test_the_hooks_leave_no_frames_in_a_traceback(self):
        try:
            with jaxact.error_checking_behavior(all="raise"):
                jax.jit(lambda x: x.absent)(1)
        except AttributeError as error:
            files = {frame.filename for frame in traceback.extract_tb(error.__traceback__)}
        self.assertEqual(files, {__file__})

    def test_an_executable_is_serialized(self):
        with jaxact.error_checking_behavior(all="raise"):
            compiled = jax.jit(lambda x, i: jnp.log(x[i])).lower(jnp.ones(2), 0).compile()
            devices = jax.devices()[:1]
            stored = serialize_executable.serialize(compiled)
            loaded = serialize_executable.deserialize_and_load(*stored, execution_devices=devices)
            self.assertEqual(loaded(jnp.ones(2), 1), 0)
            loaded(-jnp.ones(2), 1)
            self.assertRaises(jaxact.NaNError, jaxact.raise_if_error)


if __name__ == "__main__":
    absltest.main()

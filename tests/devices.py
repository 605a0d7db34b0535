"""Lets the tests run on any default device, by skipping those that need what it lacks."""

import math
import unittest

import jax


def require(count):
    if jax.device_count() < count:
        raise unittest.SkipTest(f"It needs {count} devices.")


def make_mesh(sizes, *args, **kwargs):
    require(math.prod(sizes))
    return jax.make_mesh(sizes, *args, **kwargs)


def require_a_cpu(reason):
    if jax.default_backend() != "cpu":
        raise unittest.SkipTest(reason)

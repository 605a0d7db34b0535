"""Makes the process fail from an exit handler, which Python has no way to do."""

import ctypes
import functools


@functools.cache
def fail_at_exit() -> None:
    """Once Python has finished, `exit` is called again with 1. glibc then runs the other handlers and flushes files."""
    libc = ctypes.CDLL(None)
    libc["__cxa_atexit"](libc["exit"], ctypes.c_void_p(1), None)

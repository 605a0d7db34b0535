"""Casts, packing and block formats, beside ml_dtypes, jitted XLA, NumPy and memcpy.

Every contender allocates its result. A ratio is the peer's time over jaxact's, so more is better.
"""

import argparse
import functools
import itertools
from collections.abc import Callable, Iterator, Mapping

import _jaxact
import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.support.timing import print_table, time_side_by_side
from jaxact._src.dtypes.block_format import BLOCK_FORMATS, BlockFormat
from jaxact._src.dtypes.traced_cast import check_traceable
from jaxact.dtypes import Quantized, TypeInfo, cast, dequantize, info, pack, quantize, unpack

type Contenders = Mapping[str, Callable[[], object]]
type Cases = Iterator[tuple[str, Contenders]]

CASTS = [("f32", narrow) for narrow in ("f8e4m3fn", "f8e5m2", "f6e2m3fn", "f4e2m1fn")] + [("bf16", "f8e4m3fn")]
OTHER_CASTS = [("f32", "bf16"), ("f32", "f16"), ("f32", "s8"), ("s8", "s4"), ("f64", "bf16"), ("s64", "bf16")]


@functools.lru_cache(maxsize=1)
def normal(size: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal(size, np.float32) * 2


def compiles(*rows: TypeInfo) -> bool:
    try:
        for row in rows:
            check_traceable(row)
    except TypeError:
        return False
    return True


def waited(f: Callable, *args: object) -> Callable[[], object]:
    """`f` of JAX arrays, until its result is ready."""
    on_device = jax.device_put(args)
    if isinstance(f(*on_device), jax.Array):
        return lambda: f(*on_device).block_until_ready()
    return lambda: jax.block_until_ready(f(*on_device))


def cast_contenders(x: np.ndarray, target: TypeInfo) -> Contenders:
    dtype = target.dtype
    wider = x if x.itemsize >= dtype.itemsize else cast(x, dtype)
    contenders = {"jaxact": lambda: cast(x, dtype), "ml_dtypes": lambda: x.astype(dtype), "memcpy": wider.copy}
    if compiles(info(x.dtype), target):
        contenders["XLA"] = waited(jax.jit(lambda x: x.astype(dtype)), x)
    return contenders


def casts(size: int, pairs: list[tuple[str, str]] = CASTS) -> Cases:
    for wide, narrow in pairs:
        yield f"{wide} to {narrow}", cast_contenders(cast(normal(size), wide), info(narrow))
        yield f"{narrow} to {wide}", cast_contenders(cast(normal(size), narrow), info(wide))


def layouts(size: int) -> Cases:
    fp8, matrix = info("f8e4m3fn").dtype, normal(size).reshape(-1, 2 ** (size.bit_length() // 2))
    for name, x in {
        "transposed": matrix.T,
        "reversed": matrix[:, ::-1],
        "broadcast": np.broadcast_to(matrix[:, :1], matrix.shape),
    }.items():
        yield name, {"jaxact": functools.partial(cast, x, fp8), "ml_dtypes": functools.partial(x.astype, fp8)}
    for name, options in {"saturated": {"saturate": True}, "stochastic": {"seed": 0}}.items():
        yield name, {"jaxact": functools.partial(cast, matrix, fp8, **options), "ml_dtypes": lambda: matrix.astype(fp8)}


def jax_contenders(x: np.ndarray, dtype: np.dtype) -> Contenders:
    return {
        "jaxact": waited(lambda x: cast(x, dtype), x),
        "XLA": waited(jax.jit(lambda x: x.astype(dtype)), x),
        "jaxact under jit": waited(jax.jit(lambda x: cast(x, dtype)), x),
    }


def jax_arrays(size: int) -> Cases:
    for wide, narrow in CASTS:
        if compiles(info(narrow)):
            yield f"{wide} to {narrow}", jax_contenders(cast(normal(size), wide), info(narrow).dtype)
            yield f"{narrow} to {wide}", jax_contenders(cast(normal(size), narrow), info(wide).dtype)


def packing(size: int) -> Cases:
    x = cast(normal(size), "s4")
    codes, data = x.view(np.uint8), pack(x)

    def pack_words() -> np.ndarray:
        pairs = codes.view(np.uint16)
        return (pairs | pairs >> 4).astype(np.uint8)

    def unpack_words() -> np.ndarray:
        pairs = data.astype(np.uint16)
        return ((pairs | pairs << 4) & 0x0F0F).view(np.uint8)

    np.testing.assert_array_equal(pack_words(), data)
    np.testing.assert_array_equal(unpack_words(), codes)
    yield "pack 4 bits", {"jaxact": lambda: pack(x), "NumPy": pack_words, "memcpy": codes.copy}
    yield "unpack 4 bits", {"jaxact": lambda: unpack(data, x.dtype, size), "NumPy": unpack_words, "memcpy": codes.copy}
    flags = normal(size) > 0
    yield (
        "pack 1 bit",
        {"jaxact": lambda: pack(flags), "NumPy": lambda: np.packbits(flags, bitorder="little"), "memcpy": codes.copy},
    )
    for row in map(info, ("s2", "f6e2m3fn")):
        other = cast(normal(size), row)
        yield f"pack {row.bits} bits", {"jaxact": functools.partial(pack, other), "memcpy": codes.copy}
        yield (
            f"unpack {row.bits} bits",
            {"jaxact": functools.partial(unpack, pack(other), row, size), "memcpy": codes.copy},
        )


def plain_quantize(x: jax.Array, layout: BlockFormat) -> tuple[jax.Array, jax.Array, jax.Array]:
    """The usual recipe in `jax.numpy`. It leaves packing to XLA, and does not handle NaN or subnormals."""
    blocks = x.reshape(-1, layout.block_size)
    maxima = jnp.abs(blocks).max(-1, keepdims=True)
    if layout.has_tensor_scale:
        tensor_scale = maxima.max() / (layout.element.max * layout.scale.max)
        scales = (maxima / (layout.element.max * tensor_scale)).astype(layout.scale.dtype)
    else:
        tensor_scale = jnp.float32(1)
        codes = jnp.maximum((maxima.view(np.int32) >> 23) - (layout.element.overflow_exponent - 1), 0)
        scales = codes.astype(np.uint8).view(layout.scale.dtype)
    elements = jnp.clip(blocks / (scales.astype(np.float32) * tensor_scale), layout.element.min, layout.element.max)
    return elements.astype(layout.element.dtype), scales, tensor_scale


def plain_dequantize(elements: jax.Array, scales: jax.Array, tensor_scale: jax.Array) -> jax.Array:
    return elements.astype(np.float32) * (scales.astype(np.float32) * tensor_scale)


def block_contenders(x: np.ndarray, layout: BlockFormat) -> tuple[Contenders, Contenders]:
    quantized: Quantized = quantize(x, layout.name)
    encode = {"jaxact": lambda: quantize(x, layout.name), "memcpy": x.copy}
    decode = {"jaxact": lambda: dequantize(quantized), "memcpy": x.copy}
    if compiles(layout.element):
        plain = jax.jit(lambda x: plain_quantize(x, layout))
        encode |= {"XLA": waited(plain, x), "jaxact under jit": waited(jax.jit(lambda x: quantize(x, layout.name)), x)}
        decode |= {
            "XLA": waited(jax.jit(plain_dequantize), *plain(x)),
            "jaxact under jit": waited(jax.jit(dequantize), quantized),
        }
    return encode, decode


def blocks(size: int) -> Cases:
    for name in ("mxfp8_e4m3", "mxfp6_e2m3", "mxfp4", "nvfp4"):
        encode, decode = block_contenders(normal(size).reshape(-1, 1024), BLOCK_FORMATS[name])
        yield f"quantize {name}", encode
        yield f"dequantize {name}", decode


def integer_blocks(size: int) -> Cases:
    x = normal(size).reshape(-1, 1024)
    for name, block in itertools.product(("int8", "int4"), (1024, 32)):

        def plain(x: jax.Array, name: str = name, block: int = block) -> tuple[jax.Array, jax.Array]:
            blocks = x.reshape(-1, block)
            scales = jnp.abs(blocks).max(-1, keepdims=True) / jnp.iinfo(name).max
            return jnp.round(blocks / scales).astype(name), scales

        ours = functools.partial(quantize, format=name, block=block)
        yield (
            f"quantize {name}, blocks of {block}",
            {
                "jaxact": functools.partial(ours, x),
                "XLA": waited(jax.jit(plain), x),
                "jaxact under jit": waited(jax.jit(ours), x),
            },
        )


TABLES: dict[str, Callable[[int], Cases]] = {
    "casts": casts,
    "other-casts": functools.partial(casts, pairs=OTHER_CASTS),
    "layouts": layouts,
    "jax-arrays": jax_arrays,
    "packing": packing,
    "blocks": blocks,
    "integer-blocks": integer_blocks,
}


def print_comparison(title: str, powers: list[int]) -> None:
    results = [
        (name, power, time_side_by_side(contenders, rounds=7 if power < 24 else 3, round_seconds=0.01))
        for power in powers
        for name, contenders in TABLES[title](2**power)
    ]
    peers = list(dict.fromkeys(peer for _, _, times in results for peer in times if peer != "jaxact"))
    rows = [
        [name, f"2^{power}", f"{times['jaxact'] / 2**power * 1e9:.3f}"]
        + [f"{times[peer] / times['jaxact']:.1f}x" if peer in times else "" for peer in peers]
        for name, power, times in results
    ]
    print_table([title, "elements", "ns an element", *peers], rows)


def print_overheads() -> None:
    x, fp4 = normal(32), cast(normal(32), "f4e2m1fn")
    data, quantized, on_device = pack(fp4), quantize(x, "mxfp4"), jax.device_put(x)
    calls = {
        "cast": lambda: cast(x, "f8e4m3fn"),
        "cast, stochastic": lambda: cast(x, "f8e4m3fn", seed=0),
        "pack": lambda: pack(fp4),
        "unpack": lambda: unpack(data, "f4e2m1fn", 32),
        "quantize": lambda: quantize(x, "mxfp4"),
        "dequantize": lambda: dequantize(quantized),
        "cast of a JAX array": lambda: cast(on_device, "f8e4m3fn"),
    }
    print_table(
        ["32 elements", "µs a call"], [[name, f"{time * 1e6:.2f}"] for name, time in time_side_by_side(calls).items()]
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", nargs="+", choices=[*TABLES, "overhead"], default=[*TABLES, "overhead"])
    parser.add_argument("--powers", nargs="+", type=int, default=[10, 14, 18, 22, 26], help="sizes, as powers of two")
    parser.add_argument("--instruction-set", choices=_jaxact.instruction_sets(), default=_jaxact.instruction_sets()[0])
    options = parser.parse_args()
    _jaxact.use_instruction_set(options.instruction_set)
    print(f"jax {jax.__version__}, {options.instruction_set}\n")
    for title in options.tables:
        if title == "overhead":
            print_overheads()
        else:
            print_comparison(title, options.powers)


if __name__ == "__main__":
    main()

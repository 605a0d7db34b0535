"""What is known of a fault, as plain values."""

import dataclasses
from typing import Literal

type Category = Literal["nan", "divide", "oob", "overflow"]
type Behavior = Literal["raise", "warn", "ignore"]
type Kind = Literal["nan", "divide", "oob", "overflow", "user"]
type Certainty = Literal["exact", "unreplayed", "unreproduced"]
type Number = int | float | complex

BEHAVIORS: tuple[Behavior, ...] = ("raise", "warn", "ignore")
CATEGORIES: tuple[Category, ...] = ("nan", "divide", "oob", "overflow")


@dataclasses.dataclass(frozen=True)
class Location:
    file: str
    line: int
    function: str
    source: str


@dataclasses.dataclass(frozen=True)
class Iteration:
    """The iteration of one loop, counted from 0. The backward pass numbers them as the forward pass does."""

    loop: str
    index: int
    length: int | None


@dataclasses.dataclass(frozen=True)
class BadIndex:
    """An index as it was written, and the `window` elements that it would cover of an axis with `size`."""

    value: int
    axis: int
    size: int
    window: int


@dataclasses.dataclass(frozen=True)
class Source:
    """Where a value came from: an operation, or else an argument."""

    operation: str | None = None
    location: Location | None = None
    argument: str | None = None
    derivative_of: str | None = None  # The function whose derivative the operation computes.
    dtype: str | None = None  # Of the operation's result.
    called: str | None = None  # These three are as in `Origin`.
    is_piece: bool = False
    scope: tuple[str, ...] = ()
    has_pole: bool = False  # The operation is infinite at some finite operand, without overflowing.
    is_written: bool = False  # It only moves or chooses values, so an infinity in its result was a literal.


@dataclasses.dataclass(frozen=True)
class Magnitude:
    """An array's type, and the largest absolute value among its finite elements."""

    dtype: str
    shape: tuple[int, ...]
    largest: float
    has_infinity: bool = False
    has_nan: bool = False
    name: str | None = None


@dataclasses.dataclass(frozen=True)
class History:
    """The values of a scalar output in the last few calls, oldest first."""

    name: str
    values: tuple[float, ...]


@dataclasses.dataclass(frozen=True)
class Effect:
    """How a fault came to matter."""

    reached: Literal["output", "host", "callback", "end", "stored", "strict"]
    name: str = ""  # Of the output or the callback.
    function: str | None = None  # Whose output it was.
    location: Location | None = None  # Of the callback, or of the line that read the value.
    argument: str | None = None  # Through which it entered that function, if it began before.
    swallowed_by: Source | None = None
    backward_only: bool = False  # The forward values were sound.
    inputs_finite: bool = False


@dataclasses.dataclass(frozen=True)
class Origin:
    """Where and how a fault began. Whatever could not be found out is None or empty.

    >>> import jax.numpy as jnp, jaxact
    >>> try:
    ...     jaxact.checked(jnp.sqrt)(jnp.array([4.0, -9.0]))
    ... except jaxact.NaNError as error:
    ...     print(error.origin.operation, error.origin.operands, error.origin.element)
    sqrt (-9.0,) (1,)
    """

    kind: Kind
    operation: str
    location: Location | None = None  # The innermost line of the user's own code.
    callers: tuple[Location, ...] = ()  # Their lines further out.
    library: Location | None = None  # The line inside a library, if the fault is in one.
    message: str | None = None  # Given to `set_error_if`.
    operands: tuple[Number, ...] = ()
    element: tuple[int, ...] | None = None
    index: BadIndex | None = None
    divides_by_zero: bool = False
    derivative_of: str | None = None
    function: str | None = None  # The jitted function; None in eager code.
    call: int | None = None  # Counted from 1.
    iterations: tuple[Iteration, ...] = ()
    backward: bool = False
    operand_makers: tuple[str | None, ...] = ()  # The operation that computed each operand, if this call did.
    under_where: bool = False  # The program differentiates a `where`.
    operand_source: Source | None = None
    nan_source: Source | None = None  # The argument that held a NaN already.
    infinity_source: Source | None = None
    surfaced_at: Location | None = None  # Where the infinite gradient of `location` became a NaN.
    effect: Effect | None = None
    process: int | None = None
    device: str | None = None
    dtype: str | None = None  # Of the operation's result.
    # "unreplayed": the call could not be run again. "unreproduced": it was, and the fault did not recur.
    certainty: Certainty = "exact"
    called: str | None = None  # The function of JAX's that the operation belongs to, such as "eigh".
    is_piece: bool = False  # The operation is one step of that function or of its derivative, not the whole.
    differentiated: bool = False  # It ran under `grad` or `jvp`.
    scope: tuple[str, ...] = ()  # The `jax.named_scope`s around it, outermost first.
    masked_by: str | None = None  # A reduction that leaves elements out and is differentiated, such as "nansum".
    from_moments: bool = False  # The operand is a mean of squares less the square of a mean.
    magnitudes: tuple[Magnitude, ...] = ()  # Of the floating-point operands.
    largest_argument: Magnitude | None = None
    recent: tuple[History, ...] = ()

    @property
    def file(self) -> str | None:
        return self.location.file if self.location else None

    @property
    def line(self) -> int | None:
        return self.location.line if self.location else None

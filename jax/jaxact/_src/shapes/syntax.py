"""The grammar of shapes and comparisons. Text is evaluated as it is read, with no recursion, so any nesting will do."""

import re
from typing import Any, Protocol

from jaxact._src.shapes import limits
from jaxact._src.shapes.polynomial import FLOORDIV, MAX, MIN, MOD

ADD, SUBTRACT, MULTIPLY, POWER = "+", "-", "*", "^"
PLACEHOLDERS = ("_", "...")

_TOKEN = re.compile(r"\w+|[-+,()]|\*\*?|//|[<>=!]=|\.\.\.|\S")
_AMBIGUOUS_POWER = re.compile(r"[-+*]-\d+")
_FUNCTIONS = {name: name for name in (FLOORDIV, MOD, MAX, MIN)}
_SIGN_PRECEDENCE = 3
_FEW_DIGITS = 20
_OPERATORS = {
    "+": (1, ADD),
    "-": (1, SUBTRACT),
    "\N{MINUS SIGN}": (1, SUBTRACT),
    "*": (2, MULTIPLY),
    "\N{MULTIPLICATION SIGN}": (2, MULTIPLY),
    "//": (2, FLOORDIV),
    "%": (2, MOD),
    "^": (4, POWER),
    "**": (4, POWER),
}
_NO_OPERATOR = 1, ""
_COMPARISONS = {op: op for op in ("==", "!=", "<", "<=", ">", ">=")} | {"≠": "!=", "≤": "<=", "≥": ">="}
_ENDS = {",", "", *_COMPARISONS}
_RESERVED = {"_", *_FUNCTIONS}
_BRACKETS = {"(": ")", "[": "]"}
_HINTS = {
    "/": "write '//' to divide",
    "=": "write '==', '>=' or '<=' to compare",
    ".": "sizes are whole numbers",
    "and": "give each comparison separately",
    "&": "give each comparison separately",
}


class Meaning[T](Protocol):
    """What the parts of an expression stand for. An operation that has no value raises `ArithmeticError`."""

    def variable(self, name: str) -> T: ...
    def number(self, value: int) -> T: ...
    def apply(self, op: str, x: T, y: T) -> T: ...


class Source:
    """One string, and its tokens. The last token is empty."""

    __slots__ = ("text", "tokens")

    def __init__(self, text: str) -> None:
        if not isinstance(text, str):
            raise ValueError(f"Expected a string such as 'a, 2*b' or 'a >= b', but got {text!r}.")
        if len(text) > limits.MAX_CHARACTERS:
            raise limits.LimitError(f"an expression may have at most {limits.MAX_CHARACTERS:,} characters")
        self.text = text
        self.tokens: list[str] = _TOKEN.findall(text)
        self.tokens.append("")

    def error(self, index: int, problem: str) -> ValueError:
        """An error that points at token `index`."""
        offset = [*(match.start() for match in _TOKEN.finditer(self.text)), len(self.text.rstrip())][index]
        line_start = self.text.rfind("\n", 0, offset) + 1
        column = offset - line_start
        line = re.sub(r"\s", " ", self.text[line_start:].split("\n")[0])
        start = max(0, column - 60)
        where = f"line {self.text.count('\n', 0, offset) + 1}, " if line_start else ""
        excerpt = f"  {line[start : column + 40]}\n  {' ' * (column - start)}^"
        return ValueError(f"Invalid expression at {where}column {column + 1}: {problem}\n{excerpt}")

    def unexpected(self, index: int, expected: str) -> ValueError:
        token = self.tokens[index]
        hint = f"; {_HINTS[token]}" if token in _HINTS else ""
        return self.error(index, f"expected {expected}, but found {repr(token[:20]) if token else 'the end'}{hint}")

    def span(self) -> tuple[int, int]:
        """The first token and the one after the last, inside any brackets that enclose everything."""
        tokens = self.tokens
        first, end = 0, len(tokens) - 1
        if tokens[0] in _BRACKETS:
            closers, open_at = {}, []
            for index, token in enumerate(tokens):
                if token in _BRACKETS:
                    open_at.append(index)
                elif open_at and token == _BRACKETS[tokens[open_at[-1]]]:
                    closers[open_at.pop()] = index
            while closers.get(first) == end - 1:
                first, end = first + 1, end - 1
        return first, end

    def names(self) -> list[str]:
        return [token for token in self.tokens if token.isidentifier() and token not in _RESERVED]

    def expression[T](self, index: int, meaning: Meaning[T]) -> tuple[T, int]:
        """The value of the expression that starts at token `index`, and the index after it, by operator precedence."""
        tokens = self.tokens
        if tokens[index].isidentifier() and tokens[index + 1] in _ENDS and tokens[index] not in _RESERVED:
            return meaning.variable(tokens[index]), index + 1  # Most expressions are one name.
        # Each operation that waits for its right operand: its precedence, its name, its left operand and its token.
        # An open parenthesis has precedence 0 and no operand, and each comma of a function has precedence 0.
        waiting: list[tuple[int, str, Any, int]] = []
        try:
            while True:
                token = tokens[index]
                if token in _FUNCTIONS:
                    if tokens[index + 1] != "(":
                        raise self.unexpected(index + 1, f"'(' after {token}")
                    waiting.append((0, _FUNCTIONS[token], None, index))
                    index += 2
                    continue
                if token.isidentifier() and token != "_":
                    value = meaning.variable(token)
                elif token.isdecimal() and len(token) < _FEW_DIGITS:
                    value = meaning.number(int(token))
                elif token[:1].isdecimal():
                    value = meaning.number(self._number(index))
                else:
                    if token == "(":
                        waiting.append((0, "", None, index))
                    elif _OPERATORS.get(token) == (1, SUBTRACT):
                        waiting.append((_SIGN_PRECEDENCE, SUBTRACT, meaning.number(0), index))
                    elif token != "+":
                        raise self.unexpected(index, "a number, a name or '('")
                    index += 1
                    continue

                while True:
                    index += 1
                    token = tokens[index]
                    precedence, op = _OPERATORS.get(token, _NO_OPERATOR)
                    if op is POWER:
                        self._refuse_ambiguous_power(index)
                    else:
                        while waiting and waiting[-1][0] >= precedence:
                            _, earlier, left, start = waiting.pop()
                            value = meaning.apply(earlier, left, value)
                    if op:
                        waiting.append((precedence, op, value, index))
                        break
                    if not waiting:
                        return value, index
                    _, function, left, start = waiting[-1]
                    if token == "," and function and (left is None or function is MAX or function is MIN):
                        waiting.append((0, function, value, start))
                        break
                    if token != ")" or (function and left is None):
                        raise self.after_expression(index, "','" if function and left is None else "')'")
                    while (left := waiting.pop()[2]) is not None:
                        value = meaning.apply(function, left, value)
                index += 1
        except ArithmeticError as error:
            raise self.error(start, str(error)) from error

    def comparisons[T](self, meaning: Meaning[T], *, is_constraint: bool = False) -> list[tuple[T, str, T]]:
        """Each link of a chain such as `a <= b < c`."""
        index, end = self.span()
        left, index = self.expression(index, meaning)
        links: list[tuple[T, str, T]] = []
        while index != end or not links:
            operator = _COMPARISONS.get(self.tokens[index])
            if operator is None:
                raise self.after_expression(index, "a comparison such as '>='")
            if is_constraint and operator == "!=":
                raise self.error(index, "a constraint uses '>=', '<=', '==', '>' or '<'")
            right, index = self.expression(index + 1, meaning)
            links.append((left, operator, right))
            left = right
        return links

    def dimensions[T](self, meaning: Meaning[T]) -> list[tuple[T | str, int]]:
        """Each dimension of a shape, as a value or a placeholder, with the index of its first token."""
        tokens = self.tokens
        index, end = self.span()
        dimensions: list[tuple[T | str, int]] = []
        while index < end:
            start = index
            if (token := tokens[index]) in PLACEHOLDERS:
                dimensions.append((token, start))
                index += 1
            else:
                value, index = self.expression(index, meaning)
                dimensions.append((value, start))
            if index < end and tokens[index] != ",":
                raise self.after_expression(index, "','")
            index += 1
            if token == "..." and index < end:
                raise self.error(start, "'...' must come last")
        return dimensions

    def _refuse_ambiguous_power(self, index: int) -> None:
        tokens = self.tokens
        if tokens[index] == "^" and index > 2 and _AMBIGUOUS_POWER.fullmatch("".join(tokens[index - 3 : index])):
            raise self.error(index, "JAX reads -2^2 as (-2)^2 here, and Python as -(2^2); add parentheses")

    def after_expression(self, index: int, expected: str) -> ValueError:
        if self.tokens[index] == "(" and self.tokens[index - 1].isidentifier():
            return self.error(index - 1, f"the only functions are {', '.join(_FUNCTIONS)}; write '*' to multiply")
        return self.unexpected(index, f"an operator or {expected}")

    def _number(self, index: int) -> int:
        token = self.tokens[index]
        if len(token) > limits.MAX_INTEGER_BITS // 3:
            raise limits.LimitError(f"an integer may have at most {limits.MAX_INTEGER_BITS:,} bits")
        try:
            return int(token)
        except ValueError:
            raise self.error(index, f"{token!r} is neither a whole number nor a name; write '*' to multiply") from None

r"""New names, made of what a pattern captured: `layer.\1`, or with arithmetic, `layer.{2*\1 - 2}`.

Python's parser reads the arithmetic, and the few kinds of node that it may hold are computed here.
Nothing is evaluated as code. Mistakes are `ValueError`s, to which the caller adds the place.
"""

import ast
import operator
import re
from collections.abc import Callable

_OPERATORS: dict[type[ast.operator], Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
}
_BRACES = re.compile(r"(\{\{|\}\}|\{[^{}]*\}|[{}])")
_OPERAND = re.compile(r"\\(\d+)|\\g<(\w+)>|\b([^\W\d]\w*)")
_MAX_CHARACTERS, _MAX_DIGITS = 200, 18

_Piece = Callable[[re.Match[str]], str]


class NewName:
    def __init__(self, text: str, pattern: re.Pattern[str], arithmetic: bool) -> None:
        if pattern.groups and (dollar := re.search(r"\$\{?(\d)", text)):
            raise ValueError(f"a group is written \\{dollar[1]}, not ${dollar[1]}")
        parts = _BRACES.split(text) if arithmetic else [text]
        self._pieces = [
            _in_braces(part, pattern) if index % 2 else _template(part, pattern)
            for index, part in enumerate(parts)
        ]
        self.has_unread_arithmetic = not arithmetic and _would_compute(text, pattern)

    def of(self, match: re.Match[str]) -> str:
        return "".join(piece(match) for piece in self._pieces)


def _would_compute(text: str, pattern: re.Pattern[str]) -> bool:
    try:
        NewName(text, pattern, arithmetic=True)
    except ValueError:
        return False
    return "{" in text


def _template(text: str, pattern: re.Pattern[str]) -> _Piece:
    try:
        pattern.sub(text, "")
    except (re.error, IndexError) as error:
        raise ValueError(f"the name '{text}' does not fit the pattern: {error}") from None
    return lambda match: match.expand(text)


def _in_braces(text: str, pattern: re.Pattern[str]) -> _Piece:
    if text in ("{{", "}}"):
        return lambda _: text[0]
    if len(text) == 1:
        raise ValueError(f"a {text} has no partner. For the character itself, write {text * 2}")
    return _Arithmetic(text, pattern)


class _Arithmetic:
    r"""`{\1 + 1}` or, padded with zeros to three digits, `{\1 + 1:03}`."""

    def __init__(self, text: str, pattern: re.Pattern[str]) -> None:
        self._text, self._pattern = text, pattern
        if len(text) > _MAX_CHARACTERS:
            raise ValueError(f"arithmetic may have {_MAX_CHARACTERS} characters")
        expression, colon, self._padding = text[1:-1].partition(":")
        if colon and not re.fullmatch(r"0[1-9]d?", self._padding):
            raise ValueError(f"in {text}, only a width may follow the colon, such as :03")
        source = _OPERAND.sub(self._variable, expression).strip()
        try:
            self._tree = ast.parse(source, mode="eval").body
        except (SyntaxError, ValueError):
            raise self._not_arithmetic() from None
        if not _is_arithmetic(self._tree):
            raise self._not_arithmetic()
        if not any(isinstance(node, ast.Name) for node in ast.walk(self._tree)):
            raise ValueError(f"{text} uses no group. The first group is written \\1")

    def _variable(self, operand: re.Match[str]) -> str:
        group = operand[1] or operand[2] or operand[3]
        number = int(group) if group.isdecimal() else self._pattern.groupindex.get(group)
        if number is None or number > self._pattern.groups:
            raise ValueError(f"{self._text} uses the group {group}, which the pattern lacks")
        return f" group_{number} "

    def _not_arithmetic(self) -> ValueError:
        return ValueError(
            f"{self._text} may hold only groups, whole numbers, + - * // % and parentheses"
        )

    def __call__(self, match: re.Match[str]) -> str:
        try:
            value = self._value(self._tree, match)
        except ZeroDivisionError:
            raise ValueError(f"{self._text} divides by zero for {match[0]!r}") from None
        if value < 0:
            raise ValueError(
                f"{self._text} is {value} for {match[0]!r}. Give that tensor an earlier rule"
            )
        return format(value, self._padding)

    def _value(self, node: ast.expr, match: re.Match[str]) -> int:
        if isinstance(node, ast.BinOp):
            left, right = self._value(node.left, match), self._value(node.right, match)
            return _OPERATORS[type(node.op)](left, right)
        if isinstance(node, ast.UnaryOp):
            return -self._value(node.operand, match)
        if isinstance(node, ast.Name):
            # Nothing counts as 0, since TensorFlow numbers its layers dense, dense_1, dense_2.
            captured = match[int(node.id.removeprefix("group_"))] or "0"
            if not captured.isdecimal() or len(captured) > _MAX_DIGITS:
                raise ValueError(f"{self._text} needs a number, but {match[0]!r} has {captured!r}")
            return int(captured)
        return int(ast.literal_eval(node))


def _is_arithmetic(node: ast.expr) -> bool:
    if isinstance(node, ast.BinOp):
        return type(node.op) in _OPERATORS and all(map(_is_arithmetic, (node.left, node.right)))
    if isinstance(node, ast.UnaryOp):
        return isinstance(node.op, ast.USub) and _is_arithmetic(node.operand)
    return isinstance(node, ast.Name) or (
        isinstance(node, ast.Constant) and type(node.value) is int
    )

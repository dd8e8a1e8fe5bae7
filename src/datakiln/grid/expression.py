"""Expressions such as `sqrt(u**2 + v**2)`, over arrays in which NaN means missing.

Python's parser reads the text, and nothing is ever run: the tree is checked against the tables below, and then worked
out with NumPy. A condition is 1 where it holds, 0 where it does not, and missing where one of its inputs is.
"""

import ast
import math
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from functools import reduce
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from datakiln.core.errors import DataError, did_you_mean
from datakiln.grid.format import Quantity

MAX_LENGTH = 2000
MAX_DEPTH = 100
MAX_LAG = 100_000

Lookup = Callable[[str, int], NDArray[Any]]
"""Returns the values that a variable had so many steps before."""

_ONE_ARGUMENT = (
    *("abs", "sign", "floor", "ceil", "trunc", "sqrt", "exp", "expm1", "log", "log2", "log10", "log1p"),
    *("sin", "cos", "tan", "arcsin", "arccos", "arctan", "sinh", "cosh", "tanh", "arcsinh", "arccosh", "arctanh"),
    *("radians", "degrees", "round"),
)
FUNCTIONS: dict[str, tuple[int, Callable[..., Any]]] = {
    **{name: (1, getattr(np, name)) for name in _ONE_ARGUMENT},
    **{name: (2, getattr(np, name)) for name in ("arctan2", "hypot", "minimum", "maximum")},
    "clip": (3, np.clip),
    "where": (3, np.where),
    "fill": (2, lambda values, other: np.where(np.isnan(values), other, values)),
}
"""By name: the number of arguments, and the function."""

_OPERATORS: dict[type[ast.AST], Callable[..., Any]] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.FloorDiv: np.floor_divide,
    ast.Mod: np.mod,
    ast.Pow: np.power,
    ast.USub: np.negative,
    ast.UAdd: np.positive,
    ast.Lt: np.less,
    ast.LtE: np.less_equal,
    ast.Gt: np.greater,
    ast.GtE: np.greater_equal,
    ast.Eq: np.equal,
    ast.NotEq: np.not_equal,
    ast.And: np.logical_and,
    ast.Or: np.logical_or,
    ast.Not: np.logical_not,
}
# As words, these bind less tightly than comparisons, so `a > 1 & b < 2` means what it seems to.
_AS_WORDS = {"&": " and ", "|": " or ", "~": " not "}
_TOKEN = re.compile(r"""`[^`]+`|"[^"]*"|'[^']*'|[&|~]|(?<![\w.])[^\W\d]\w*""")
_HOW_TO_WRITE = (
    "Use numbers, variables, + - * / ** %, comparisons such as ==, & | ~ and functions. "
    "Put an awkward name in backticks."
)


class Expression:
    """A checked expression. Making one raises a `DataError` that quotes it and says what is wrong."""

    text: str
    names: tuple[str, ...]
    """The variables that it uses, as it spells them, in the order of their first use."""
    lags: dict[str, set[int]]
    """For each variable, how many steps back it is used: 0, unless it stands inside `lag`."""

    def __init__(self, text: str) -> None:
        self.text = text
        self._variables: dict[str, str] = {}
        self.lags = defaultdict(set)
        self._compared_with_text: set[str] = set()
        self._used_as_numbers: set[str] = set()
        if len(text) > MAX_LENGTH:
            raise self._error(f"is longer than {MAX_LENGTH:,} characters", "Shorten it.")
        try:
            self._tree = ast.parse(_TOKEN.sub(self._as_python, " ".join(text.splitlines())).strip(), mode="eval").body
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            raise self._error("cannot be read", _HOW_TO_WRITE) from None
        self._check(self._tree, depth=0, lag=0)
        self.names = tuple(self._variables.values())

    @classmethod
    def of_variable(cls, name: str) -> "Expression":
        """Return the expression that is just this variable, however awkward its name."""
        return cls(f"`{name}`")

    @property
    def is_variable(self) -> bool:
        """Whether it is one variable and nothing more."""
        return isinstance(self._tree, ast.Name) and self._tree.id in self._variables

    @property
    def form(self) -> str:
        """The expression with numbers in place of its variables' names, which renaming a variable leaves the same."""
        return ast.unparse(self._tree)

    def quantity_of(self, quantities: Mapping[str, Quantity]) -> Quantity:
        """Return the quantity of the result, given those of `names`.

        `fill` and `where` keep a quantity, and so does scaling a total. Any other result is plain.
        """

        def of(node: ast.expr) -> set[Quantity]:
            """Return no quantity for a constant, and otherwise one."""
            match node:
                case ast.Name(name) if name in self._variables:
                    return {quantities[self._variables[name]]}
                case ast.Call(ast.Name("fill" | "lag"), choices) | ast.Call(ast.Name("where"), [_, *choices]):
                    found = set().union(*map(of, choices))
                    return found if len(found) == 1 else {"plain"}
            operands = [of(child) for child in ast.iter_child_nodes(node) if isinstance(child, ast.expr)]
            operator = type(getattr(node, "op", None))
            is_scaled = operator in (ast.Mult, ast.USub) or (operator is ast.Div and not operands[1])
            if is_scaled and [found for found in operands if found] == [{"total"}]:
                return {"total"}
            return {"plain"} if any(operands) else set()

        return next(iter(of(self._tree)), "plain")

    def check_text_variables(self, texts: Collection[str]) -> None:
        """Raise unless `texts`, those of `names` that hold text, are just the ones compared with quoted strings."""
        for name in self.names:
            if name in texts and name in self._used_as_numbers:
                raise self._error(f"computes with `{name}`, which holds text", f'Compare it, as in {name} == "A".')
            if name not in texts and name in self._compared_with_text:
                raise self._error(f"compares `{name}`, which holds numbers, with text", "Remove the quotes.")

    def evaluate(self, values: Mapping[str, NDArray[Any]]) -> NDArray[np.floating[Any]]:
        """Work it out from arrays for `names`, which broadcast against each other. Text is missing where it is empty.

        Arithmetic is in float64. The result is one of the given arrays itself if `is_variable`.
        """
        return self.evaluate_in_time(lambda name, _: values[name])

    def evaluate_in_time(self, values: Lookup) -> NDArray[np.floating[Any]]:
        """Do as `evaluate` does, for an expression that may use `lag`."""
        with np.errstate(all="ignore"):
            return np.asarray(self._value(self._tree, values))

    def _as_python(self, match: re.Match[str]) -> str:
        """Give each variable a name that Python is sure to accept, and spell the logical operators as words."""
        token = match[0]
        is_call = match.string[match.end() :].lstrip().startswith("(")
        if token[0] in "&|~\"'" or token in ("and", "or", "not", "pi") or (is_call and token[0] != "`"):
            return _AS_WORDS.get(token, token)
        name = token.strip("`")
        known = next((key for key, known in self._variables.items() if known == name), f"_{len(self._variables)}")
        self._variables[known] = name
        return f" {known} "

    def _check(self, node: ast.expr, depth: int, lag: int) -> None:
        if depth > MAX_DEPTH:
            raise self._error(f"has operations nested more than {MAX_DEPTH} deep", "Simplify it.")
        match node:
            case ast.Call(ast.Name("lag"), [lagged, ast.Constant(int() as steps)], []) if 0 < steps <= MAX_LAG:
                return self._check(lagged, depth + 1, lag + steps)
            case ast.Call(ast.Name("lag")):
                raise self._error("misuses `lag`", f"Write `lag(x, n)`, where n is from 1 to {MAX_LAG:,} steps.")
            case ast.Name(name) if name in self._variables:
                self.lags[self._variables[name]].add(lag)
        for operand in self._operands(node):
            self._check(operand, depth + 1, lag)
        return None

    def _operands(self, node: ast.expr) -> list[ast.expr]:
        """Return the parts of a node that are still to be checked, or raise if it is not allowed."""
        match node:
            case ast.Constant(int() | float() as number) if abs(number) < 1e308:
                return []
            case ast.Name(name):
                self._used_as_numbers.add(self._variables.get(name, ""))
                return []
            case ast.BoolOp(_, conditions):
                return self._conditions(conditions)
            case ast.UnaryOp(ast.Not(), condition):
                return self._conditions([condition])
            case ast.UnaryOp(operator, operand) if type(operator) in _OPERATORS:
                return [operand]
            case ast.BinOp(left, operator, right) if type(operator) in _OPERATORS:
                return [left, right]
            case ast.Compare() if text_comparison := self._text_comparison(node):
                self._compared_with_text.add(text_comparison[0])
                return []
            case ast.Compare(left, operators, others) if all(type(sign) in _OPERATORS for sign in operators):
                return [left, *others]
            case ast.Call(ast.Name(name), arguments, []):
                return self._arguments(name, arguments)
        raise self._error("holds something that an expression cannot", _HOW_TO_WRITE)

    def _conditions(self, operands: list[ast.expr]) -> list[ast.expr]:
        """Refuse `flags & 4`, which would be taken for a test of one bit."""
        for operand in operands:
            if not isinstance(operand, ast.Compare | ast.BoolOp) and type(getattr(operand, "op", None)) is not ast.Not:
                raise self._error(
                    "applies `&`, `|` or `~` to a number",
                    "They join comparisons: write `x != 0`, or `flags // 4 % 2 == 1` to test the bit of value 4.",
                )
        return operands

    def _arguments(self, function: str, arguments: list[ast.expr]) -> list[ast.expr]:
        if function not in FUNCTIONS:
            name = self._variables.get(function, function)
            raise self._error(f"calls `{name}`, which is no function", did_you_mean(name, FUNCTIONS))
        if len(arguments) != (count := FUNCTIONS[function][0]):
            raise self._error(f"gives `{function}` {len(arguments)} arguments", f"It takes {count}.")
        return arguments

    def _text_comparison(self, node: ast.Compare) -> tuple[str, str] | None:
        """Return the variable and the string of a comparison such as `flag == "A"`."""
        if len(node.ops) == 1 and isinstance(node.ops[0], ast.Eq | ast.NotEq):
            match node.left, node.comparators[0]:
                case (ast.Name(name), ast.Constant(str(text))) | (ast.Constant(str(text)), ast.Name(name)):
                    return (self._variables[name], text) if name in self._variables else None
        return None

    def _value(self, node: ast.expr, values: Lookup) -> Any:
        def numbers(*nodes: ast.expr) -> list[NDArray[np.float64]]:
            return [np.asarray(self._value(operand, values), np.float64) for operand in nodes]

        match node:
            case ast.Constant(int() | float() as number):
                return float(number)
            case ast.Name(name):
                return math.pi if name == "pi" else values(self._variables[name], 0)
            case ast.Call(ast.Name("lag"), [lagged, ast.Constant(int() as steps)]):
                return self._value(lagged, lambda name, lag: values(name, lag + steps))
            case ast.BoolOp(operator, conditions):
                return reduce(lambda *pair: _applied(_OPERATORS[type(operator)], *pair), numbers(*conditions))
            case ast.UnaryOp(operator, operand):
                return _applied(_OPERATORS[type(operator)], *numbers(operand))
            case ast.BinOp(left, operator, right):
                return _applied(_OPERATORS[type(operator)], *numbers(left, right))
            case ast.Call(ast.Name(name), arguments):
                function = FUNCTIONS[name][1]
                return function(*numbers(*arguments)) if name == "fill" else _applied(function, *numbers(*arguments))
        assert isinstance(node, ast.Compare)
        return self._comparison(node, values)

    def _comparison(self, node: ast.Compare, values: Lookup) -> NDArray[np.float64]:
        if text_comparison := self._text_comparison(node):
            texts = values(text_comparison[0], 0)
            return np.where(texts == "", np.nan, (texts == text_comparison[1]) == isinstance(node.ops[0], ast.Eq))
        # A variable keeps its own type here, so that a stored float32 of 0.15 equals the 0.15 that was typed.
        sides = pairwise(self._value(side, values) for side in (node.left, *node.comparators))
        results = (_applied(_OPERATORS[type(sign)], *pair) for sign, pair in zip(node.ops, sides, strict=True))
        return reduce(np.multiply, results)

    def _error(self, problem: str, remedy: str) -> DataError:
        return DataError(f"the expression {self.text!r:.200} {problem}.\n{remedy}")


def _applied(function: Callable[..., Any], *arguments: Any) -> NDArray[np.float64]:
    """Apply a function, with a result that is missing wherever an argument is. NumPy has 1 ** NaN as 1."""
    missing = reduce(np.logical_or, map(np.isnan, arguments))
    return np.where(missing, np.nan, np.asarray(function(*arguments), np.float64))

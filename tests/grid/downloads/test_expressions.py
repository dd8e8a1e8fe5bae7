"""Expressions, against arithmetic done by hand."""

import math

import numpy as np
import pytest

from datakiln.core.errors import DataError
from datakiln.grid.expression import Expression

NAN = math.nan
VALUES = {
    "u": np.array([3.0, -1, NAN]),
    "v": np.array([4.0, NAN, 0]),
    "ice": np.float32([0.15, 0.2, 0]),
    "sea level": np.array([1.0, 2, 3]),
    "lambda": np.array([5.0, 6, 7]),
    "flag": np.array(["A", "", "B & C"]),
}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("sqrt(u**2 + v**2)", [5, NAN, NAN]),
        ("-u * 1e2 + 1", [-299, 101, NAN]),
        ("u ** 0", [1, 1, NAN]),
        ("fill(u, 9) + fill(v, u)", [7, -2, 9]),
        ("where(u > 0, v, 1)", [4, NAN, NAN]),
        ("u > 0 & lambda < 6", [1, 0, NAN]),
        ("u < 0 | `sea level` == 3", [0, 1, NAN]),
        ("~(u > 0)", [0, 1, NAN]),
        ("1 < `sea level` <= 2", [0, 1, 0]),
        ("ice <= 0.15", [1, 0, 1]),
        ("flag == 'A'", [1, NAN, 0]),
        ('"B & C" != flag', [1, NAN, 0]),
        ("lambda // 2 % 2 == 1", [0, 1, 1]),
        ("cos(pi * `sea level`)", [-1, 1, -1]),
        ("maximum(u, v) - clip(lambda, 0, 2)", [2, NAN, NAN]),
    ],
)
def test_a_result_is_right_and_is_missing_where_an_input_is(text, expected):
    np.testing.assert_allclose(Expression(text).evaluate(VALUES), expected)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("sqr(u)", "Did you mean `sqrt`?"),
        ("sqrt(u, v)", "It takes 1"),
        ("u +", "cannot be read"),
        ("u = 1", "cannot be read"),
        ("u ^ 2", "**"),
        ("2t - 273", "backticks"),
        ("flags & 4", "to test the bit"),
        ("open('x')", "`open`, which is no function"),
        ("u.real", "cannot"),
        ("u[0]", "cannot"),
        ("'a' + u", "cannot"),
        ("-" * 500 + "u", "nested more than"),
        ("u + " * 600 + "u", "longer than"),
    ],
)
def test_anything_else_is_refused_with_the_cause(text, said):
    with pytest.raises(DataError) as refusal:
        Expression(text)
    assert said in str(refusal.value)


def test_text_can_only_be_compared_and_numbers_only_with_numbers():
    Expression("flag == 'A' & u > 0").check_text_variables(["flag"])
    with pytest.raises(DataError, match="`flag`, which holds text"):
        Expression("flag + 1").check_text_variables(["flag"])
    with pytest.raises(DataError, match="`u`, which holds numbers"):
        Expression("u == '1'").check_text_variables([])

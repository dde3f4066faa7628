"""Rules for functions of each element. Where NumPy and XLA differ, as on dividing an integer by 0, they follow XLA."""

import functools
import operator
from typing import Any

import numpy as np
from jax import lax

from jaxbasis.evaluator.rules import Function, operand, require, result, rule


def _special() -> Any:
    """Importing it takes as long as importing JAX, and few kernels need it."""
    from scipy import special

    return special


_QUICK = {
    "abs": np.abs,
    "add": np.add,
    "add_any": np.add,
    "and": np.bitwise_and,
    "ceil": np.ceil,
    "clamp": lambda low, x, high: np.minimum(np.maximum(x, low), high),
    "eq": np.equal,
    "floor": np.floor,
    "ge": np.greater_equal,
    "gt": np.greater,
    "is_finite": np.isfinite,
    "le": np.less_equal,
    "lt": np.less,
    "max": np.maximum,
    "min": np.minimum,
    "mul": np.multiply,
    "ne": np.not_equal,
    "neg": np.negative,
    "not": np.invert,
    "or": np.bitwise_or,
    "shift_left": np.left_shift,
    "square": np.square,
    "sub": np.subtract,
    "xor": np.bitwise_xor,
}
_SLOW = {
    "acos": np.arccos,
    "asin": np.arcsin,
    "atan": np.arctan,
    "atan2": np.arctan2,
    "cos": np.cos,
    "cosh": np.cosh,
    "erf": lambda x: _special().erf(x),
    "erfc": lambda x: _special().erfc(x),
    "exp": np.exp,
    "exp2": np.exp2,
    "expm1": np.expm1,
    "log": np.log,
    "log1p": np.log1p,
    "log2": np.log2,
    "logistic": lambda x: 1 / (1 + np.exp(-x)),
    "pow": lambda x, y: np.power(x, y, dtype=x.dtype),
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "sin": np.sin,
    "sinh": np.sinh,
    "sqrt": np.sqrt,
    "tan": np.tan,
    "tanh": np.tanh,
}
_TOTAL_ORDER = {"eq_to": np.equal, "le_to": np.less_equal, "lt_to": np.less}


@rule(*_QUICK, kind="elementwise", work=0.5)
@rule(*_SLOW, kind="elementwise", work=3)
def _plain(equation: Any, accuracy: Any = None, out_dtype: Any = None) -> Function:
    require(accuracy is None and out_dtype is None, equation)
    return _QUICK.get(equation.primitive.name) or _SLOW[equation.primitive.name]


@rule("div", kind="elementwise")
def _divide(equation: Any) -> Function:
    if (dtype := result(equation).dtype).kind == "f":
        return np.divide
    # The quotient is rounded towards 0. With a divisor of 0, all its bits are set.
    return lambda a, b: np.where(b == 0, ~dtype.type(0), np.floor_divide(np.subtract(a, np.fmod(a, b)), b))


@rule("rem", kind="elementwise", work=5)
def _remainder(equation: Any) -> Function:
    return np.fmod if result(equation).dtype.kind == "f" else lambda a, b: np.where(b == 0, a, np.fmod(a, b))


@rule("integer_pow", kind="elementwise")
def _integer_power(_: Any, y: int) -> Function:
    def power(x: Any, y: int) -> Any:
        if y < 2:
            return x if y == 1 else np.ones_like(x) if y == 0 else 1 / power(x, -y)
        even = power(np.square(x), y // 2)
        return even * x if y % 2 else even

    return np.square if y == 2 else functools.partial(power, y=y)


@rule("sign", kind="elementwise")
def _sign(equation: Any) -> Function:
    return (lambda x: np.copysign(np.sign(x), x)) if result(equation).dtype.kind == "f" else np.sign


@rule("round", kind="elementwise", work=2)
def _round(equation: Any, rounding_method: Any) -> Function:
    if rounding_method == lax.RoundingMethod.TO_NEAREST_EVEN:
        return np.rint
    require(rounding_method == lax.RoundingMethod.AWAY_FROM_ZERO, equation)
    return lambda x: np.trunc(x) + np.copysign(abs(x - np.trunc(x)) >= 0.5, x, dtype=x.dtype)


@rule("shift_right_arithmetic", "shift_right_logical", kind="elementwise")
def _shift_right(equation: Any) -> Function:
    dtype = result(equation).dtype
    bits = np.dtype(f"{'u' if equation.primitive.name.endswith('logical') else 'i'}{dtype.itemsize}")
    return lambda x, by: np.right_shift(x.view(bits), by.view(bits)).view(dtype)


@rule("clz", kind="elementwise", work=5)
def _leading_zeros(equation: Any) -> Function:
    # float64 holds such integers exactly.
    require((dtype := result(equation).dtype).itemsize <= 4, equation)
    return lambda x: (8 * dtype.itemsize - np.frexp(x.view(f"u{dtype.itemsize}").astype(float))[1]).astype(dtype)


@rule(*_TOTAL_ORDER, kind="elementwise", work=3)
def _in_total_order(equation: Any) -> Function:
    compare, dtype = _TOTAL_ORDER[equation.primitive.name], operand(equation).dtype
    if dtype.kind != "f":
        return compare

    def rank(x: Any) -> Any:
        bits = x.view(f"i{dtype.itemsize}")
        return np.where(bits < 0, bits ^ np.iinfo(bits.dtype).max, bits)

    return lambda a, b: compare(rank(a), rank(b))


def _either(which: Any, no: Any, yes: Any) -> Any:
    return np.where(which, yes, no)


@rule("select_n", kind="elementwise")
def _select(equation: Any) -> Function:
    if len(equation.invars) == 3 and operand(equation).dtype == bool:
        return _either
    return lambda which, *cases: np.choose(which, cases, mode="clip")


@rule("convert_element_type", kind="elementwise", work=0.5)
def _convert(equation: Any, new_dtype: Any) -> Function | None:
    if (old := operand(equation).dtype) == new_dtype:
        return None
    if old.kind != "f" or new_dtype.kind in "fb":
        return operator.methodcaller("astype", new_dtype)
    # A float out of range becomes the nearest integer there is, and NaN becomes 0.
    least, most = (new_dtype.type(end) for end in (np.iinfo(new_dtype).min, np.iinfo(new_dtype).max))
    low, high = old.type(least), old.type(most)
    return lambda x: np.where(x >= high, most, np.where(np.isnan(x), 0, np.maximum(x, low)).astype(new_dtype))


@rule("bitcast_convert_type", kind="elementwise", work=0)
def _bitcast(equation: Any, new_dtype: Any) -> Function:
    require(new_dtype.itemsize == operand(equation).dtype.itemsize, equation)
    return operator.methodcaller("view", new_dtype)

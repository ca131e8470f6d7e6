"""Reference definitions of the activations in mpmath, and ULP error measurement."""

import math

import mpmath
import numpy as np

mp = mpmath.MPContext()
mp.prec = 128

# Where a derivative crosses zero, relative error is unbounded. Within ROOT_RADIUS of such a point,
# errors are measured in units in the last place of ROOT_ERROR_FLOOR, or of the value if that is
# larger.
DERIVATIVE_ROOTS = {"gelu": -0.7518, "gelu_tanh": -0.7525, "silu": -1.2785, "mish": -1.1924}
ROOT_RADIUS, ROOT_ERROR_FLOOR = 0.5, 0.125

_SELU_SCALE = mp.mpf("1.0507009873554804934193349852946")
_SELU_ALPHA = mp.mpf("1.6732632423543772848170429916717")
# mpmath is slow for arguments such as e^-1e300. Clamping them changes no float64 result.
_MAX_EXPONENT = 5000


def get_allowed_error(name, quantity):
    """The largest error that an activation may have, in units in the last place."""
    return 8 if quantity == "derivative" else 3 if name in ("sigmoid", "tanh") else 4


def _clip(x, low, high):
    return min(max(x, low), high), int(low < x < high)


def _exp(x):
    return mp.exp(_clip(x, -_MAX_EXPONENT, _MAX_EXPONENT)[0])


def _sigmoid(x):
    return 1 / (1 + _exp(-x))


def _softplus(x):
    return x if x > _MAX_EXPONENT else mp.log1p(_exp(x))


def _step(x, threshold, at_threshold):
    return at_threshold if x == threshold else int(x > threshold), 0


def _elu(x, alpha=1):
    return (x, 1) if x > 0 else (alpha * mp.expm1(max(x, -_MAX_EXPONENT)), alpha * _exp(x))


def _gated(x, gate, gate_derivative):
    return x * gate, gate + x * gate_derivative


def _gelu(x):
    clamped = _clip(x, -100, 100)[0]
    return _gated(x, mp.ncdf(clamped), mp.npdf(clamped))


def _sigmoid_gated(x, inner, inner_derivative):
    return _gated(x, _sigmoid(inner), _sigmoid(inner) * _sigmoid(-inner) * inner_derivative)


def _gelu_tanh(x):
    scale, cubic = 2 * mp.sqrt(2 / mp.pi), mp.mpf("0.044715")
    return _sigmoid_gated(x, scale * (x + cubic * x**3), scale * (1 + 3 * cubic * x**2))


def _tanh(x):
    return mp.tanh(_clip(x, -_MAX_EXPONENT, _MAX_EXPONENT)[0]), 4 * _sigmoid(2 * x) * _sigmoid(
        -2 * x
    )


def _mish(x):
    gate, derivative = _tanh(_softplus(x))
    return _gated(x, gate, derivative * _sigmoid(x))


def _hard_sigmoid(x):
    return _clip(x + 3, 0, 6)[0] / mp.mpf(6), (abs(x) < 3) / mp.mpf(6)


DEFINITIONS = {
    "linear": lambda x, a, b: (a * x + b, a),
    "step": _step,
    "relu": lambda x: _clip(x, 0, mp.inf),
    "leaky_relu": lambda x, slope: (x, 1) if x > 0 else (slope * x, slope),
    "relu6": lambda x: _clip(x, 0, 6),
    "hard_tanh": lambda x, low, high: _clip(x, low, high),
    "hard_sigmoid": _hard_sigmoid,
    "hard_swish": lambda x: _gated(x, *_hard_sigmoid(x)),
    "sigmoid": lambda x: (_sigmoid(x), _sigmoid(x) * _sigmoid(-x)),
    "tanh": _tanh,
    "softsign": lambda x: (x / (1 + abs(x)), 1 / (1 + abs(x)) ** 2),
    "exp": lambda x: (_exp(x), _exp(x)),
    "elu": _elu,
    "selu": lambda x: tuple(_SELU_SCALE * term for term in _elu(x, _SELU_ALPHA)),
    "celu": lambda x, alpha: (alpha * _elu(x / alpha)[0], _elu(x / alpha)[1]),
    "softplus": lambda x, beta: (_softplus(beta * x) / beta, _sigmoid(beta * x)),
    "log_sigmoid": lambda x: (-_softplus(-x), _sigmoid(-x)),
    "gelu": _gelu,
    "gelu_tanh": _gelu_tanh,
    "silu": lambda x: _sigmoid_gated(x, x, 1),
    "mish": _mish,
    "sine": lambda x: (mp.sin(x), mp.cos(x)),
}
"""By name: a function from an mpmath input to the value and the derivative."""


def sample_inputs(dtype, count, seed=0):
    """Sample inputs of all magnitudes, most densely near zero and near the underflow threshold."""
    rng, limits = np.random.default_rng(seed), np.finfo(dtype)
    underflow = -math.log(limits.smallest_subnormal)
    group_size = count // 8
    magnitudes = [
        2 ** rng.uniform(limits.minexp - limits.nmant, limits.maxexp - 1, group_size),
        2 ** rng.uniform(-limits.nmant, 14, group_size),
        rng.uniform(0, 1, group_size),
        rng.uniform(0, 4, 2 * group_size),
        rng.uniform(0, math.sqrt(2.1 * underflow), group_size),
        rng.uniform(0, underflow, group_size),
        rng.uniform(0.9, 1.05, group_size) * underflow * rng.choice([0.5, 1], group_size),
    ]
    samples = np.concatenate(magnitudes) * rng.choice([-1, 1], 8 * group_size)
    edge_cases = np.array(
        [0, limits.smallest_subnormal, limits.smallest_normal, 1, 3, 6, limits.max]
    )
    return np.concatenate([samples, edge_cases, -edge_cases]).astype(dtype)


def compute_ulp_error(actual, expected, floor=0):
    """Return the error of the NumPy float ``actual`` in ULP of ``max(|expected|, floor)``."""
    if np.isnan(actual):
        return math.inf
    limits = np.finfo(actual.dtype)
    overflow = mp.ldexp(1, int(limits.maxexp))
    actual, expected = (
        _clip(mp.mpf(value), -overflow, overflow)[0] for value in (float(actual), expected)
    )
    magnitude = max(abs(expected), floor, float(limits.smallest_normal))
    return float(mp.ldexp(abs(actual - expected), int(limits.nmant) + 1 - mp.frexp(magnitude)[1]))


def compute_max_errors(activation, x):
    """Return ``(maximum ULP error, its input)`` over ``x``, for the value and the derivative."""
    parameters = {name: float(x.dtype.type(value)) for name, value in activation.parameters.items()}
    root = DERIVATIVE_ROOTS.get(activation.name, math.inf)
    value_errors, derivative_errors = [], []
    for point, value, derivative in zip(
        x.tolist(), activation(x), activation.derivative(x), strict=True
    ):
        expected = DEFINITIONS[activation.name](mp.mpf(point), **parameters)
        floor = ROOT_ERROR_FLOOR if abs(point - root) < ROOT_RADIUS else 0
        value_errors.append((compute_ulp_error(value, expected[0]), point))
        derivative_errors.append((compute_ulp_error(derivative, expected[1], floor), point))
    return {"value": max(value_errors), "derivative": max(derivative_errors)}

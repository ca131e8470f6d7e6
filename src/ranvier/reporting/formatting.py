"""Format user-supplied text and numbers for a terminal or an HTML page."""

import math
import re

# Control codes, line separators, bidirectional overrides, and surrogates from undecodable paths.
UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
MODEL_LABELS = {"network": "network", "linear": "linear baseline", "constant": "constant baseline"}


def escape_control_characters(text: str) -> str:
    r"""Replace the characters that a terminal would interpret with their escape sequences.

    >>> print(escape_control_characters("\x1b[31mred\n"))
    \x1b[31mred\n
    """
    return UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def truncate_text(text: object, max_length: int) -> str:
    """Escape ``text`` and limit it to ``max_length``, keeping the suffix, where names often differ.

    >>> truncate_text("temperature_sensor_12", 12)
    'temperat…_12'
    """
    escaped, suffix_length = escape_control_characters(str(text)), max_length // 4
    if len(escaped) <= max_length:
        return escaped
    return f"{escaped[: max_length - suffix_length - 1]}…{escaped[len(escaped) - suffix_length :]}"


def format_estimate(estimate: tuple[float, float], has_fixed_scale: bool = False) -> str:
    """Format a (value, margin) pair: about four significant digits, and equal decimal places.

    >>> [format_estimate(pair) for pair in [(0.81564, 0.05), (52013.7, 940.2), (3e-7, 1e-8)]]
    ['0.8156 ± 0.0500', '52,014 ± 940', '3.000e-07 ± 1.000e-08']
    """
    magnitude = abs(estimate[0])
    if math.isnan(magnitude):
        return "undefined"
    if has_fixed_scale and magnitude < 1000:
        spec = "z.4f"
    elif 1e-4 <= magnitude < 1e12:
        spec = f",.{max(0, 3 - math.floor(math.log10(magnitude)))}f"
    else:
        spec = ".3e" if magnitude else ".4f"
    return " ± ".join(format(number, spec) for number in estimate if not math.isnan(number))


def format_number(number: float, digits: int = 3) -> str:
    """Format ``number`` with ``digits`` significant digits, keeping all digits of its integer part.

    >>> [format_number(number) for number in (0.012345, 208500.4, 3e20, math.nan)]
    ['0.0123', '208,500', '3e+20', '–']
    """
    if math.isnan(number):
        return "–"
    return f"{number:,.0f}" if 10**digits - 1 <= abs(number) < 1e12 else f"{number:z,.{digits}g}"


def format_count(count: int, noun: str) -> str:
    """
    >>> format_count(1, "row"), format_count(2000, "row")
    ('1 row', '2,000 rows')
    """
    return f"{count:,} {noun}{'s' * (count != 1)}"

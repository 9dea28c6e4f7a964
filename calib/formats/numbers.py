"""Numbers rounded as physicists quote them: to the significant figures of their errors."""

import math

from calib.core.marginals import Marginal


def significant(value: float, digits: int = 3) -> str:
    """`value` to `digits` significant figures."""
    return to_precision(value, abs(value), digits)


def to_precision(value: float, error: float, digits: int = 2) -> str:
    """`value` alone, ending at the decimal place where `digits` figures of `error` end."""
    if not (math.isfinite(value) and 0 < error < math.inf):
        return _minus(f"{value:.6g}")
    (text,), power = _rounded([value], error, digits)
    return _minus(f"{text}e{power}" if power else text)


def with_errors(
    value: float, plus: float, minus: float | None = None, digits: int = 2, latex: bool = False
) -> str:
    """A value with its errors, as "192 +12 −16" or "0.160 ± 0.004". The LaTeX form is maths, without dollars."""
    minus = plus if minus is None else minus
    sizes = [abs(error) for error in (plus, minus) if error]
    if not (sizes and all(map(math.isfinite, (value, plus, minus)))):
        return f"{value:.6g}" if latex else _minus(f"{value:.6g}")
    # A mode almost on a bound has one tiny error, which must not set the precision.
    precision = max(min(sizes), max(sizes) / 10)
    if (value - minus) * (value + plus) > 0:
        # A value that spans decades must not read as zero.
        precision = min(precision, max(abs(value), max(sizes) / 1e4))
    (centre, up, down), power = _rounded([value, plus, minus], precision, digits)
    if up == down:
        text = rf"{centre} \pm {up}" if latex else f"{centre} ± {up}"
    else:
        up, down = f"+{up}".replace("+-", "-"), f"-{down}".replace("--", "+")
        text = f"{centre}^{{{up}}}_{{{down}}}" if latex else f"{centre} {up} {down}"
    if power:
        text = rf"({text}) \times 10^{{{power}}}" if latex else f"({text})e{power}"
    return text if latex else _minus(text)


def with_interval(value: float, interval: tuple[float, float], latex: bool = False) -> str:
    """`value` with its distances to the ends of `interval`."""
    return with_errors(value, interval[1] - value, value - interval[0], latex=latex)


def span(interval: tuple[float, float], error: float, digits: int = 2) -> str:
    """An interval as "1.2 to 3.4", to the precision of `error`. One that excludes zero never seems to reach it."""
    low, high = interval
    error = min(error, high - low) or error
    return " to ".join(
        to_precision(end, min(error, abs(end)) if low * high > 0 else error, digits) for end in interval
    )


def percentage(share: float) -> str:
    """A share as "48%" or "0.62%"."""
    return f"{to_precision(100 * share, 100 * min(share, 1 - share, 0.5))}%"


def quoted(marginal: Marginal, unit: str = "", hpd: bool = False) -> str:
    """The median and central 68% interval, or the mode and HPD; of each separate mode, with its weight."""
    texts = []
    for part in marginal.parts:
        text = with_interval(part.mode, part.hpd68) if hpd else with_interval(part.median, part.central68)
        texts.append(f"{text} {unit}".rstrip() + (f" ({percentage(part.weight)})" if marginal.modes else ""))
    return " or ".join(texts)


def _exponent(value: float, digits: int) -> int:
    """The power of ten of the leading figure, after rounding: 0.0996 has two figures as 0.10."""
    return int(f"{value:.{digits - 1}e}".partition("e")[2])


def _rounded(values: list[float], error: float, digits: int) -> tuple[list[str], int]:
    """The values' texts, and the power of ten that was taken out of them."""
    leading = _exponent(max(error, *map(abs, values)), 15)
    last = max(_exponent(error, digits) - digits + 1, leading - 14)
    # Rounding may carry into the next power of ten.
    leading = _exponent(round(max(error, *map(abs, values)), -last), 15)
    power = 0 if -4 <= leading < 6 else max(leading, -300)
    places = power - last
    return [f"{round(value / 10.0**power, places):z.{max(places, 0)}f}" for value in values], power


def _minus(text: str) -> str:
    return text.replace("-", "−").replace("e−", "e-")

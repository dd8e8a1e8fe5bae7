"""Units as files state them, compared and converted by UDUNITS."""

import re
from functools import cache
from typing import Any

from datakiln.core.errors import DataError
from datakiln.grid.names import folded

# UDUNITS reads a space as a product and `C` as the coulomb, so it would misread these common spellings.
_SPELLINGS = {
    r"(deg(rees?)?\.?|°)?[ _]?(c|celsius|celcius|centigrade)": "degC",
    r"(deg(rees?)?\.?|°)?[ _]?(k|kelvin)": "K",
    r"(deg(rees?)?\.?|°)[ _]?(f|fahrenheit)": "degF",
    r"psu|pss-?78": "1e-3",
    r"mb": "mbar",
}


def mean_the_same(one: str, other: str) -> bool:
    """Return whether two units agree, as `K` and `kelvin` do. An empty text agrees with any unit."""
    if not one.strip() or not other.strip() or one.strip() == other.strip():
        return True
    first, second = _parsed(one), _parsed(other)
    return folded(one) == folded(other) if first is None or second is None else bool(first == second)


@cache
def conversion(stated: str, wanted: str) -> tuple[float, float]:
    """Return the factor and the offset that take values from the stated unit to the wanted one."""
    if not stated.strip():
        raise DataError(f"it states no unit, so it cannot be converted to {wanted}.\nUse an expression instead.")
    if mean_the_same(stated, wanted):
        return 1.0, 0.0
    source, target = _parsed(stated), _parsed(wanted)
    if source is not None and target is not None and source.is_convertible(target):
        zero, one, many = (float(source.convert(value, target)) for value in (0.0, 1.0, 2.0**30))
        factor = (many - zero) / 2.0**30
        if abs(zero + factor - one) <= 1e-9 * max(abs(one), abs(factor)):
            return factor, zero
    raise DataError(
        f"its unit, {stated:.40}, cannot be converted to {wanted}.\n"
        "Correct `units`, or give these files a source of their own, and convert them with an expression."
    )


def _parsed(text: str) -> Any:
    """Return the unit, or None if UDUNITS does not know it."""
    import cf_units

    spelled = next((unit for pattern, unit in _SPELLINGS.items() if re.fullmatch(pattern, text.strip(), re.I)), text)
    try:
        with cf_units.suppress_errors():
            unit = cf_units.Unit(spelled)
    except ValueError:
        return None
    return unit if unit.is_udunits() else None

"""Time units. They multiply in decimal and round once, so any number of days can be written in any unit."""

from __future__ import annotations

import decimal
from decimal import Decimal

EXACT = decimal.Context(prec=50, traps=[])

DAYS: dict[str, Decimal] = {
    "second": EXACT.divide(1, 86400),
    "minute": EXACT.divide(1, 1440),
    "hour": EXACT.divide(1, 24),
    "day": Decimal(1),
    "week": Decimal(7),
    "year": Decimal("365.25"),
}


def count(days: float, unit: str, power: float, digits: int | None = None) -> Decimal:
    """How many of unit^power make `days`: to `digits`, or to the fewest that give it back exactly."""
    size = EXACT.power(DAYS[unit], EXACT.create_decimal_from_float(power))
    for precision in [digits] if digits else range(1, 20):
        rounded = decimal.Context(prec=precision, traps=[]).divide(
            EXACT.create_decimal_from_float(days), size
        )
        if float(EXACT.multiply(rounded, size)) == days:
            break
    return rounded

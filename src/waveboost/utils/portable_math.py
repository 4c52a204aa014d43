"""`exp` and `log` on the host with the same bits on every machine, which the platform's own do not give."""

from decimal import Context, Decimal

_DECIMALS = Context(prec=40, traps=[])


def log(value: float) -> float:
    return float(_DECIMALS.ln(Decimal(value)))


def exp(value: float) -> float:
    return float(_DECIMALS.exp(Decimal(value)))


def expm1(value: float) -> float:
    return float(_DECIMALS.subtract(_DECIMALS.exp(Decimal(value)), 1))

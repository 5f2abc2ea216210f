"""Constraint satisfaction: the solutions are the configurations that every table allows."""

from valuation import semiring

boolean = semiring(
    "boolean",
    combine=min,
    marginalise=max,
    unit=True,
    zero=False,
    selective=True,
    carrier=(0, 1),
    description="every table must hold",
)

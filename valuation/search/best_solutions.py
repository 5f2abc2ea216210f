"""The best solutions that a round has found, and the limit that they put on any other."""

import math
from collections.abc import Callable

import attrs
import numpy as np
from numpy.typing import NDArray

from valuation.type_aliases import StateArray

# A limit is estimated from this many solutions, unless most of them are nearly tied with the best.
_MIN_EXTRAPOLATED_COUNT, _MAX_GAP_GROWTH, _LIMIT_SAFETY_FACTOR = 8, 4, 1.05


@attrs.define
class Solutions:
    """The `capacity` cheapest distinct solutions so far. Any other must cost below `limit`.

    Attributes:
        is_limit_estimated: `limit` may exclude solutions that would fit in the capacity.
    """

    capacity: int
    limit: float
    is_limit_estimated: bool = False
    costs: NDArray[np.float64] = attrs.Factory(lambda: np.zeros(0))
    states: StateArray = attrs.Factory(lambda: np.zeros((0, 0), np.int32))

    def merge_rows(
        self,
        costs: NDArray[np.float64],
        states: StateArray,
        compute_tolerance: Callable[[float], float],
    ) -> None:
        """Add solutions. Once they fill the capacity, the limit excludes ties with the worst."""
        if len(self.costs):
            known = set(map(bytes, self.states))
            is_new = [bytes(row) not in known for row in states]
            costs = np.append(self.costs, costs[is_new])
            states = np.vstack([self.states, states[is_new]])
        order = costs.argsort(kind="stable")[: self.capacity]
        self.costs, self.states = costs[order], states[order]
        if len(order) == self.capacity:
            worst = self.costs.item(-1)
            if (limit := worst - compute_tolerance(worst)) <= self.limit:
                self.limit, self.is_limit_estimated = limit, False

    def estimate_limit(self, bound: float, max_cost: float) -> None:
        """Extrapolate the solutions below `bound`, all of which are known, to the capacity.

        Their number is taken to grow as a power of the gap, which usually overestimates the limit.
        """
        count = int(self.costs.searchsorted(bound))
        if count < _MIN_EXTRAPOLATED_COUNT or self.is_limit_estimated:
            return
        best, quartile = self.costs.item(0), self.costs.item(count // 4)
        if quartile > best and bound - best < _MAX_GAP_GROWTH * (quartile - best):
            growth = ((bound - best) / (quartile - best)) ** math.log(self.capacity / count, 4)
            limit = best + (bound - best) * growth * _LIMIT_SAFETY_FACTOR
            if limit < min(self.limit, max_cost):
                self.limit, self.is_limit_estimated = limit, True

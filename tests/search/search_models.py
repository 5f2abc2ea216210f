"""Small random models with ties, zeros and structure, and their values by brute force."""

import itertools

import numpy as np

import valuation

VALUE_KINDS = {
    "reals": ("max-sum", lambda rng, shape: rng.normal(size=shape)),
    "ties": ("min-plus", lambda rng, shape: rng.integers(0, 4, shape)),
    "large integers": ("min-plus", lambda rng, shape: rng.integers(-(10**12), 10**12, shape)),
    "mixed magnitudes": ("min-plus", lambda rng, shape: rng.choice([0, 1, 3, 10**13], shape)),
    "large offset": ("min-plus", lambda rng, shape: 1e6 + 1e-3 * rng.random(shape)),
    "weights": ("max-product", lambda rng, shape: rng.choice([0.1, 0.2, 0.3, 0.6, 2], shape)),
    "constraints": ("max-product", lambda rng, shape: np.ones(shape)),
}
LARGE_DOMAINS = [9, 8, 7, 7, 3, 2, 2, 1, 1, 1, 1]
EQUAL_DOMAINS = [3] * 11  # No variable is cheap to eliminate, so the root needs branching.


class SearchCase:
    """Two dense blocks that share one variable, with permutations and separable tables.

    Attributes:
        costs: The joint table, as costs to be minimised: negated values, or negated logs.
    """

    def __init__(self, kind, seed, domain_sizes=None):
        (algebra, make_table), rng = VALUE_KINDS[kind], np.random.default_rng(seed)
        sizes = rng.choice([1, 2, 2, 2, 3, 3], 11)
        sizes[rng.integers(11)] = rng.choice([2, 9])
        if domain_sizes:
            sizes = rng.permutation(domain_sizes)
        self.model, self.is_product = valuation.Model(algebra, sizes), algebra == "max-product"
        self.sign, zero = 1 if algebra == "min-plus" else -1, self.model.algebra.zero
        scopes = [[v] for v in range(11) if rng.random() < 0.5] + [[]]
        for block in range(6), range(5, 11):
            scopes += [pair for pair in itertools.combinations(block, 2) if rng.random() < 0.85]
            scopes += [rng.choice(block, 3, replace=False).tolist() for _ in range(rng.integers(3))]
        self.costs, zero_fraction = np.zeros(sizes), rng.choice([0, 0.03, 0.12])
        for scope in scopes:
            shape = tuple(sizes[list(scope)])
            table = make_table(rng, shape)
            if len(scope) > 1 and rng.random() < 0.15:  # The first axis has no effect.
                table = np.broadcast_to(table[:1], shape)
            is_zero = rng.random(shape) < zero_fraction * (len(scope) > 1)
            if len(scope) == 2 and shape[0] == shape[1] and rng.random() < 0.1:
                is_zero = ~np.eye(shape[0], dtype=bool)[rng.permutation(shape[0])]
            table = np.where(is_zero, zero, table) if is_zero.any() else table
            self.model.add(scope, table)
            axes = [np.arange(sizes[v]).reshape(-1, *[1] * (10 - v)) for v in scope]
            self.costs += self.to_costs(np.asarray(table, float)[tuple(axes)])

    def to_costs(self, values):
        with np.errstate(divide="ignore"):
            return self.sign * (np.log(values) if self.is_product else np.asarray(values, float))

    def check_ranking(self, ranking, k, costs=None):
        """Assert that `ranking` is the `k` best of `costs`, by default the joint table."""
        costs = self.costs if costs is None else costs
        expected = np.sort(costs[costs < np.inf])[:k]
        tolerance = 0 if ranking.values.dtype.kind == "i" else 1e-14
        for actual in self.to_costs(ranking.values), costs[tuple(ranking.states.T)]:
            np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=100 * tolerance)
        assert len(set(map(bytes, ranking.states))) == len(ranking)

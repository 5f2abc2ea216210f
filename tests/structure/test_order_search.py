"""Asking whether a tree is within a size, which stops at the first trial's wide cliques."""

import numpy as np
import pytest

from valuation.structure.flat_scopes import FlatScopes
from valuation.structure.ordering.portfolio import OrderSearch


@pytest.mark.parametrize("side", [6, 20, 60])
def test_has_order_within_agrees_with_best_order(side):
    """The answer is the same on a new search, and on one that has every trial cached."""
    index = np.arange(side * side).reshape(side, side)
    pairs = [(index[:, :-1], index[:, 1:]), (index[:-1], index[1:])]
    edges = np.concatenate([np.column_stack([a.ravel(), b.ravel()]) for a, b in pairs])
    scopes, work_budget = FlatScopes.from_sequences(edges.tolist(), [2] * side**2), 1e8
    cached_search = OrderSearch(scopes)
    cell_count = cached_search.find_best_order(work_budget).cells
    for max_cells in 1e3, 1e6, 1e9, 1e12:
        for search in OrderSearch(scopes), cached_search:
            assert search.has_order_within(max_cells, work_budget) == (cell_count <= max_cells)

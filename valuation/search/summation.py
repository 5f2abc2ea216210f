"""Sums of products by search: reductions, independent components, and a cache of their sums."""

import math

import attrs
import numpy as np

from valuation import cost_model
from valuation.engine.arithmetic import Arithmetic
from valuation.engine.tables.factors import Factors
from valuation.planning.options import Options
from valuation.planning.planner import Planner
from valuation.search.components import CACHE_ELEMENT_LENGTH, Cache
from valuation.search.depth_first import FINISHED, OUT_OF_MEMORY
from valuation.search.dimensions import Dimensions
from valuation.search.explorer import ROOT_PATH
from valuation.search.workspace import Workspace

_CLIQUE_CELLS = 64
_MAX_ORDERING_WORK = 3e7
# The cache has one element for this much work, within this fraction of the memory budget.
_WORK_PER_CACHE_ELEMENT, _CACHE_MEMORY_FRACTION = 1000, 0.1
_MAX_CACHE_ELEMENTS = 1 << 22


def set_branching_order(workspace: Workspace, planner: Planner, work_budget: float = 0) -> None:
    """Branch from the root of the tree to its leaves, so that components split off and recur."""
    order = planner.find_order(work_budget).variables
    workspace.get_scores(workspace.network.scores.priority)[order] = np.arange(len(order))


class SumSearch:
    """The sum of the weights whose logs are `factors`, and of others on the same variables.

    Attributes:
        progress: An estimate of the fraction of the search tree that the latest call completed.
    """

    workspace: Workspace
    _cache: Cache | None

    def __init__(self, arithmetic: Arithmetic, options: Options) -> None:
        self._arithmetic, self._options, self._cache = arithmetic, options, None
        self.progress, self.is_out_of_memory = 0.0, False

    def reduce_factors(self, factors: Factors) -> bool:
        """Start on `factors`, with the cache of the earlier ones. Return whether they fit."""
        if (dimensions := Dimensions.from_factors(factors, 1, self._options, is_long=True)) is None:
            return False
        workspace = self.workspace = Workspace(dimensions, factors.arithmetic.compiled)
        workspace.cache = self._cache or workspace.cache
        workspace.load_factors(factors, np.ones(len(factors.sizes), bool))
        workspace.reals.max_clique_cells[0] = _CLIQUE_CELLS
        workspace.reduce_root(math.inf, sweep_count=0)
        return True

    def set_branching_order(self, planner: Planner, work_budget: float) -> None:
        """Follow the best order that a stage finds, up to a budget: a new one misses the cache."""
        set_branching_order(
            self.workspace,
            planner,
            min(cost_model.STAGE_ORDERING_FRACTION * work_budget, _MAX_ORDERING_WORK),
        )

    def export_factors(self) -> tuple[Factors, float]:
        """Return the reduced factors, and the log of the constant that multiplies their sum.

        Among the factors, so small a constant would rule out a pass on the linear scale.
        """
        factors = self.workspace.export_root(self._arithmetic)
        log_constant = factors.cells.item(-1) - self.workspace.reals.base_cost.item(0)
        factors.cells[-1] = 0
        magnitude = abs(factors.cells[factors.cells > -math.inf]).max()  # Without the constant.
        arithmetic = attrs.evolve(factors.arithmetic, max_magnitude=float(magnitude))
        return attrs.evolve(factors, arithmetic=arithmetic), log_constant

    def compute_log_sum(self, work_budget: float) -> float | None:
        """Return the log of the sum, or None past `work_budget`. The cache keeps the progress."""
        workspace = self.workspace
        element_count = min(work_budget / _WORK_PER_CACHE_ELEMENT, _MAX_CACHE_ELEMENTS)
        while not self._options.fits_in_memory(
            8 * CACHE_ELEMENT_LENGTH * element_count / _CACHE_MEMORY_FRACTION
        ):
            element_count /= 2
        workspace.resize_cache(max(int(element_count), workspace.cache.index_mask + 1), salt=0)
        workspace.start_subproblem(ROOT_PATH, 1, math.inf)
        outcome = workspace.run_subproblem(work_budget, work_budget)
        self._cache, self.is_out_of_memory = workspace.cache, outcome.status == OUT_OF_MEMORY
        self.progress = workspace.estimate_progress() if outcome.status else 1.0
        if outcome.status != FINISHED:
            return None
        return -float(workspace.reals.base_cost.item(0) + outcome.costs.min(initial=math.inf))

"""Ranking the reduced root of a search with the enumerator, on mini-buckets or on its exact tree.

Once the root has a narrow tree, those bound it better than sweeps do.
"""

import math
from collections.abc import Iterator

import attrs

from valuation import cost_model
from valuation.planning.planner import Planner
from valuation.planning.problem import Problem
from valuation.ranking.solutions import RankingRequest
from valuation.ranking.strategies import INVERSE
from valuation.search.explorer import Explorer
lazy from valuation.search.best_first import BestFirstSearch

# Mini-buckets get the larger fraction of a phase while they leave at most this fraction of the gap
# that the phase had, or this of the root's.
_MAX_GAP_OF_PHASE, _MAX_GAP_OF_ROOT = 0.9, 0.25
_MIN_WORK_FRACTION, _MAX_WORK_FRACTION = 0.02, 0.6
# The original tree is preferred to that of the root unless it has this many times the cells.
_MAX_TREE_RATIO = 3
# All the steps of a phase take about this multiple of its work, so no cheaper tree should wait.
_PHASE_WORK_MULTIPLIER = 5


@attrs.define
class RootRanking:
    """The enumerator's part in one round of the search of `explorer`.

    Attributes:
        productive_count: The consecutive phases in which mini-buckets closed enough of the gap.
        prefers_tree: The tree of `problem` is about as cheap as the root's, and serves all rounds.
    """

    problem: Problem
    request: RankingRequest
    explorer: Explorer
    productive_count: int = 0
    prefers_tree: bool = False
    _work_fraction: float = _MAX_WORK_FRACTION

    def run_phase(self, phase_work: float) -> Iterator[None]:
        """Rank the root on its exact tree if that is cheap, and otherwise with mini-buckets."""
        explorer, problem = self.explorer, self.problem
        if (
            problem.planner.retained_variables
            or explorer.workspace.compute_rounding_margin() is None
        ):
            return
        root, ordering_work = self.export_root(), cost_model.STAGE_ORDERING_FRACTION * phase_work
        explorer.work += 10 * explorer.workspace.call_work + ordering_work
        max_cells = cost_model.compute_max_tree_work(
            cost_model.compute_tree_work(phase_work), has_executor=False
        )
        max_cells = max(max_cells, _PHASE_WORK_MULTIPLIER * phase_work)
        has_tree = root.planner.has_tree_within(max_cells, ordering_work)
        cell_count = root.planner.find_order(ordering_work).cells if has_tree else math.inf
        # With the limit of a later round, mini-buckets are usually enough.
        if not has_tree or (explorer.optimum is not None and cell_count > 2 * phase_work):
            bound = explorer.bound
            yield from self.rank_root(root, phase_work * self._work_fraction)
            self._record_gain(bound)
        if has_tree and explorer.is_open:
            self.prefers_tree = (
                problem.options.method == "auto"
                and problem.planner.has_tree_within(_MAX_TREE_RATIO * cell_count, ordering_work)
            )
            if not self.prefers_tree:
                yield from self.rank_root(root, cell_count + ordering_work)

    def _record_gain(self, previous_bound: float) -> None:
        explorer, limit = self.explorer, self.explorer.solutions.limit
        is_productive = limit - explorer.bound <= max(
            _MAX_GAP_OF_PHASE * (limit - previous_bound),
            _MAX_GAP_OF_ROOT * (limit - explorer.root_bound),
        )
        self.productive_count = self.productive_count + 1 if is_productive else 0
        fraction = _MAX_WORK_FRACTION if is_productive else self._work_fraction / 4
        self._work_fraction = max(fraction, _MIN_WORK_FRACTION)

    def export_root(self) -> Problem:
        factors = self.explorer.workspace.export_root(self.problem.factors.arithmetic)
        options = attrs.evolve(self.problem.options, method="auto")
        return Problem(factors, Planner(factors.scopes), options)

    def rank_root(self, root: Problem, work_budget: float) -> Iterator[None]:
        """List the configurations of `root` with the enumerator, and complete each to solutions."""
        explorer, arithmetic = self.explorer, root.factors.arithmetic
        workspace, solutions = explorer.workspace, explorer.solutions
        cost_sign, margin = -arithmetic.sign, workspace.compute_rounding_margin() or 0.0
        strategy, listed_count = self.request.strategy, 0
        search = BestFirstSearch(
            root,
            RankingRequest(strategy, cost_sign * (solutions.limit + margin), solutions.capacity),
            tie_bonus=-cost_sign * (margin or workspace.compute_tolerance(explorer.root_bound)),
            match_marginals=strategy == INVERSE and arithmetic.encoded_algebra.root is not None,
        )
        explorer.work += work_budget
        for batch in search.run_stage(work_budget):
            if len(batch.values):
                states = batch.materialise_states(root.factors.sizes)
                costs = cost_sign * root.factors.evaluate_configurations(states)
                if not explorer.complete_configurations(costs, states):
                    return
            bound = cost_sign * batch.remaining_bound - margin
            listed_count += len(batch.values)
            explorer.proved_bound = max(explorer.proved_bound, bound)
            if not explorer.is_open or listed_count >= solutions.capacity:
                break
            yield
        if search.is_complete or listed_count >= solutions.capacity:
            explorer.open_nodes.clear()
        elif explorer.is_open:
            explorer.work += work_budget

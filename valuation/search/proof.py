"""One round of branch and bound: finding a given number of best solutions, and proving them.

It runs in phases of growing work. Each phase looks for better solutions, then tries a root with
larger tables and so a higher bound, then ranks that root with the enumerator, and then searches
below it.
"""

import math
from collections.abc import Iterator

import attrs

from valuation import cost_model
from valuation.planning.problem import Problem
from valuation.ranking.solutions import RankingRequest
from valuation.search.dimensions import Dimensions
from valuation.search.explorer import Explorer, Share, TaskMapper
from valuation.search.root_ranking import RootRanking
from valuation.search.saved_roots import SavedRoots
from valuation.search.workspace import Workspace

# The first dive follows this many sweeps, and may backtrack for this much work.
_FIRST_SWEEP_COUNT, _DIVE_WORK, _MAX_ROOT_SWEEPS = 4, 2e6, 400
# The work of the first phase, and its ratio between phases.
_FIRST_PHASE_WORK, _PHASE_GROWTH_FACTOR = 2e6, 3
# The multiple of that for the open nodes. A later round starts with far more, since depth-first
# search from the best solution finds the runners-up sooner than any other step.
_NODE_WORK_MULTIPLIER, _RUNNER_UP_WORK_MULTIPLIER = 3, 30
# The fraction for each way to find better solutions, which shrinks while they find none.
_MIN_HEURISTIC_FRACTION, _MAX_HEURISTIC_FRACTION = 0.04, 0.4
# The fraction for a root with larger tables, and the most for sweeps at a restart.
_ROOT_FRACTION, _ROOT_WORK_MULTIPLIER = 0.3, 10
# Search restarts from a new root only if that leaves at most this fraction of the gap.
_MAX_REMAINING_GAP = 0.85
_FIRST_CLIQUE_CELLS, _CLIQUE_GROWTH_FACTOR, _MAX_CLIQUE_CELLS = 64, 4, 1 << 14
_LONG_SEARCH_WORK = 1e7
# The open nodes get this fraction of their work after two phases in which mini-buckets gained.
_REDUCED_NODE_FRACTION = 0.3
# From this work for the open nodes, each step is this many tasks, whatever the number of workers.
_MIN_PARALLEL_WORK, _TASK_COUNT, _MAX_TASK_WORK = 3e8, 8, 1.5e8


@attrs.define
class Proof:
    """The search of `explorer`, whose workspace holds `problem`."""

    problem: Problem
    request: RankingRequest
    explorer: Explorer
    map_tasks: TaskMapper
    saved_roots: SavedRoots
    _root_ranking: RootRanking = attrs.Factory(
        lambda self: RootRanking(self.problem, self.request, self.explorer), takes_self=True
    )
    _restart_gap: float = math.inf  # From the root's bound to the limit, at the last restart.
    _heuristic_fraction: float = _MAX_HEURISTIC_FRACTION
    _is_enumerated: bool = False  # The enumerator has ended this round, or else the last one.
    _phase_work: float = _FIRST_PHASE_WORK
    _first_trial_cells: float = 0
    # The clique size, the bound and the limit of each root that converged without enough gain.
    _failed_trials: set[tuple[float, float, float]] = attrs.Factory(set)

    def resume_from_round(self, previous: Proof) -> None:
        """Start with the solutions of the last round, and near the step that ended it."""
        explorer, old = self.explorer, previous.explorer
        explorer.set_optimum(old.solutions.costs.item(0))
        explorer.add_solutions(old.solutions.costs, old.solutions.states)
        explorer.workspace.conflict_weights[:] = old.workspace.conflict_weights
        explorer.proved_bound = max(explorer.proved_bound, old.solutions.limit)
        self._first_trial_cells = old.workspace.reals.max_clique_cells[0]
        self._is_enumerated = previous._is_enumerated
        phase_count = 1 if previous._is_enumerated else 2
        work = previous._phase_work / _PHASE_GROWTH_FACTOR**phase_count
        self._phase_work = max(work, _FIRST_PHASE_WORK)

    def run_steps(self) -> Iterator[None]:
        """Yield after each step, until the proof ends, is stuck or prefers the exact tree."""
        explorer, solutions = self.explorer, self.explorer.solutions
        self._prepare_root()
        if explorer.is_open:
            explorer.estimate_limit()
            self._find_first_solutions(_DIVE_WORK)
        self._phase_work, is_first = max(self._phase_work, explorer.work), True
        while self._can_continue:
            yield
            explorer.estimate_limit()
            if not is_first or solutions.limit == math.inf:
                self._find_better_solutions()
                yield
            if explorer.is_open and (is_first or self._has_smaller_gap(explorer.root_bound)):
                self._prune_root()
                if explorer.is_open and explorer.optimum is None and explorer.workspace.has_costs:
                    self._find_first_solutions(_DIVE_WORK / 4)
                if explorer.is_open and self._has_smaller_gap(explorer.root_bound):
                    continue
            node_work = _NODE_WORK_MULTIPLIER * self._phase_work
            if not is_first or self._is_enumerated:
                yield from self._strengthen_root(_ROOT_FRACTION * self._phase_work)
                if explorer.is_open:
                    yield from self._root_ranking.run_phase(self._phase_work)
                    self._is_enumerated = not explorer.is_open
                if self._root_ranking.productive_count > 1:
                    node_work *= _REDUCED_NODE_FRACTION
            elif explorer.optimum is not None:
                variable_count = len(self.problem.factors.sizes)
                leaf_work = cost_model.estimate_leaf_work(solutions.capacity, variable_count)
                node_work = _RUNNER_UP_WORK_MULTIPLIER * (self._phase_work + leaf_work)
            elif explorer.has_penalty_gap:
                explorer.search_below_guess(node_work)
            yield from self._search_open_nodes(node_work)
            self._phase_work, is_first = _PHASE_GROWTH_FACTOR * self._phase_work, False

    @property
    def _can_continue(self) -> bool:
        explorer = self.explorer
        return explorer.is_open and not (explorer.is_stuck or self._root_ranking.prefers_tree)

    def _prepare_root(self) -> None:
        """Reduce the loaded root. In a later round, the workspace has the first saved one."""
        workspace, is_first = self.explorer.workspace, self.explorer.optimum is None
        reals = workspace.reals
        reals.max_clique_cells[0], reals.splits_components[0] = _FIRST_CLIQUE_CELLS, True
        bound = (
            self._reduce_root(workspace, _FIRST_SWEEP_COUNT)
            if is_first
            else self.saved_roots.get_first().bound
        )
        self._replace_root(workspace, bound)

    def _prune_root(self) -> None:
        """Prune the root at the current limit, or else a saved root that has a higher bound."""
        explorer, sweep_count = self.explorer, _MAX_ROOT_SWEEPS
        saved = self.saved_roots.find_root(explorer.solutions.limit)
        # The first round saves no roots at k=1, and its ties must not depend on k.
        if explorer.optimum is not None and saved and saved.bound > explorer.root_bound:
            explorer.restore_root(saved.root)
            sweep_count = _FIRST_SWEEP_COUNT
        work_budget = _ROOT_WORK_MULTIPLIER * self._phase_work
        bound = self._reduce_root(explorer.workspace, sweep_count, work_budget)
        self._replace_root(explorer.workspace, bound)

    def _find_first_solutions(self, work_budget: float) -> None:
        explorer, solutions = self.explorer, self.explorer.solutions
        has_guess = explorer.workspace.has_large_tables or (
            explorer.optimum is not None and explorer.workspace.has_costs
        )
        if has_guess:
            explorer.search_near_guess(work_budget)
        has_limit = solutions.is_limit_estimated or len(solutions.costs) == solutions.capacity
        if explorer.is_open and not (has_guess and has_limit):
            explorer.run_dive(work_budget)

    def _find_better_solutions(self) -> None:
        """In a long phase, this serial part is short, and the parallel tasks do the rest."""
        explorer, limit = self.explorer, self.explorer.solutions.limit
        work = min(self._phase_work, max(_MIN_PARALLEL_WORK / 2, self._phase_work / 8))
        if limit == math.inf:
            explorer.search_with_restarts(work)
            return
        explorer.search_below_guess(self._heuristic_fraction * work)
        explorer.search_neighbourhoods(self._heuristic_fraction * work)
        fraction = self._heuristic_fraction * (2 if explorer.solutions.limit < limit else 1 / 3)
        self._heuristic_fraction = min(
            max(fraction, _MIN_HEURISTIC_FRACTION), _MAX_HEURISTIC_FRACTION
        )

    def _search_open_nodes(self, work_budget: float) -> Iterator[None]:
        explorer, stop = self.explorer, self.explorer.work + work_budget
        task_work = min(work_budget / _TASK_COUNT, _MAX_TASK_WORK)
        while self._can_continue and explorer.work < stop:
            if work_budget < _MIN_PARALLEL_WORK:
                yield from explorer.search_open_nodes(work_budget, work_budget)
            elif len(explorer.open_nodes) < _TASK_COUNT:
                yield from explorer.search_open_nodes(task_work / _TASK_COUNT**2, work_budget)
            else:
                share = Share(
                    _TASK_COUNT, self._heuristic_fraction * task_work, task_work, work_budget
                )
                explorer.search_in_parallel(share, self.map_tasks)
                yield
            if explorer.is_stuck:
                explorer.grow_workspace(self.problem.options)

    def _reduce_root(
        self, workspace: Workspace, sweep_count: int, work_budget: float = math.inf
    ) -> float:
        explorer = self.explorer
        bound, work = workspace.reduce_root(explorer.solutions.limit, sweep_count, work_budget)
        explorer.work += work
        return bound

    def _has_smaller_gap(self, root_bound: float) -> bool:
        """Return whether a root with `root_bound` justifies discarding the open nodes."""
        return self.explorer.solutions.limit - root_bound < _MAX_REMAINING_GAP * self._restart_gap

    def _replace_root(self, workspace: Workspace, bound: float) -> None:
        """Discard the open nodes, whose variables the new root may have eliminated."""
        self.explorer.workspace = workspace
        self._restart_gap = self.explorer.solutions.limit - bound
        self.explorer.reset_open_nodes(bound)
        if self.request.solution_limit > 1:
            self.saved_roots.add_root(workspace, bound, self.explorer.solutions.limit)

    def _strengthen_root(self, work_budget: float) -> Iterator[None]:
        """Try larger tables on copies of the root. Keep those that close enough of the gap."""
        explorer, limit = self.explorer, self.explorer.solutions.limit
        stop = explorer.work + work_budget
        clique_cells = explorer.workspace.reals.max_clique_cells[0]
        dimensions, failure_count = explorer.workspace.dimensions, 0
        if work_budget > _LONG_SEARCH_WORK:
            factors, capacity = self.problem.factors, explorer.solutions.capacity
            larger = Dimensions.from_factors(factors, capacity, self.problem.options, is_long=True)
            if larger and larger.cell_capacity > dimensions.cell_capacity:
                dimensions = larger
        while explorer.is_open and limit < math.inf and explorer.work < stop and failure_count < 2:
            clique_cells = min(_CLIQUE_GROWTH_FACTOR * clique_cells, _MAX_CLIQUE_CELLS)
            clique_cells, self._first_trial_cells = max(clique_cells, self._first_trial_cells), 0
            failure_count += 1
            if (trial := (clique_cells, explorer.root_bound, limit)) in self._failed_trials:
                continue
            workspace = Workspace.from_root(explorer.workspace.get_root_view(), dimensions)
            explorer.work += 4 * workspace.call_work
            workspace.reals.max_clique_cells[0] = clique_cells
            workspace.reals.max_cluster_cells[0] = clique_cells / 2
            workspace.reals.max_averaged_cells[0] = math.inf
            bound = self._reduce_root(workspace, _MAX_ROOT_SWEEPS, 2 * work_budget)
            workspace.reals.max_cluster_cells[0] = 0
            if self._has_smaller_gap(bound):
                self._replace_root(workspace, bound)
                failure_count = 0
            elif workspace.network.counters.work[0] < 2 * work_budget:
                self._failed_trials.add(trial)
            yield

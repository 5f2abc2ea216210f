"""Ranking by branch and bound, for algebras whose values are sums of real costs."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from valuation import cost_model
from valuation.planning.planner import Planner
from valuation.planning.problem import Problem
from valuation.ranking.solutions import UNLIMITED, RankingRequest, SolutionBatch
from valuation.ranking.strategies import INVERSE
from valuation.search.best_solutions import Solutions
from valuation.search.dimensions import Dimensions
from valuation.search.explorer import Explorer, TaskMapper
from valuation.search.loading import get_cost_sign
from valuation.search.proof import Proof
from valuation.search.rounds import generate_round_sizes
from valuation.search.saved_roots import SavedRoots
from valuation.search.summation import set_branching_order
from valuation.search.workspace import Workspace
from valuation.type_aliases import StateArray

_CACHE_ELEMENT_COUNT = 1 << 16
# A bound is reported once in this much work, since a batch costs the caller some time.
_REPORT_INTERVAL_WORK = 1e7


class ResumableSearch(ABC):
    """A search that each stage continues from where the last one ended.

    Attributes:
        is_complete: Every solution has been listed.
        has_stopped: No further stage can run, for lack of memory or as the exact tree is cheaper.
        is_out_of_memory: The next round does not fit in the memory budget.
    """

    def __init__(self) -> None:
        self.is_complete = self.has_stopped = self.is_out_of_memory = False
        self._steps: Iterator[SolutionBatch | None] | None = None
        self._work_limit = 0.0

    @abstractmethod
    def generate_steps(self) -> Iterator[SolutionBatch | None]:
        """Yield each round's solutions from the best and, between those, a bound or None."""

    @abstractmethod
    def count_work(self) -> float: ...

    @abstractmethod
    def get_incumbents(self) -> SolutionBatch | None:
        """Return the best solutions found, which may include listed ones."""

    def close(self) -> None:
        """End the search. Its generator refers to it, which would delay freeing its buffers."""
        self._steps, self.has_stopped = None, True

    def run_stage(self, work_budget: float) -> Iterator[SolutionBatch]:
        """Continue for `work_budget`."""
        self._steps = self._steps or self.generate_steps()
        self._work_limit += work_budget
        while self.count_work() < self._work_limit:
            try:
                batch = next(self._steps)
            except StopIteration:
                self.has_stopped = True
                return
            if batch is not None:
                yield batch


class BranchAndBound(ResumableSearch):
    """Lists the configurations of a problem or, if it has any, of its retained variables."""

    def __init__(self, problem: Problem, request: RankingRequest, map_tasks: TaskMapper) -> None:
        super().__init__()
        self._problem, self._request, self._map_tasks = problem, request, map_tasks
        self._cost_sign = get_cost_sign(problem.factors.arithmetic)
        self._explorer: Explorer | None = None
        self._saved_roots, self._finished_work = SavedRoots(), 0.0

    @classmethod
    def from_costs(
        cls, problem: Problem, map_tasks: TaskMapper, solution_limit: int = UNLIMITED
    ) -> BranchAndBound:
        """Return a search for a problem whose factors are from `replace_costs`."""
        return cls(problem, RankingRequest(INVERSE, math.inf, solution_limit), map_tasks)

    def add_incumbent(self, value: float, states: NDArray[np.int32]) -> None:
        """Keep a solution that was found elsewhere. `states` is by increasing variable."""
        if (explorer := self._explorer) is not None:
            cost = self._cost_sign * value - explorer.workspace.reals.base_cost[:1]
            if cost.item() < explorer.solutions.limit:
                explorer.add_solutions(
                    cost, states[None].astype(explorer.workspace.dimensions.state_dtype)
                )

    def get_incumbents(self) -> SolutionBatch | None:
        if self._explorer is None or not len(self._explorer.solutions.costs):
            return None
        solutions = self._explorer.solutions
        return self._create_batch(solutions.costs, solutions.states, math.inf)

    def count_work(self) -> float:
        return self._finished_work + (self._explorer.work if self._explorer else 0)

    def _create_batch(
        self, costs: NDArray[np.float64], states: StateArray, bound: float
    ) -> SolutionBatch:
        assert self._explorer is not None
        workspace, problem, sign = self._explorer.workspace, self._problem, self._cost_sign
        base = workspace.reals.base_cost.item(0)
        states = states.astype(workspace.dimensions.state_dtype, copy=False)
        if len(costs) and (retained := problem.planner.retained_variables):
            states = states[:, np.argsort(np.argsort(retained))]
        width = len(problem.planner.retained_variables or problem.factors.sizes)
        remaining_bound = sign * min(base + bound, sign * self._request.cutoff)
        return SolutionBatch.from_arrays(
            sign * (base + costs),
            states.reshape(len(costs), width),
            remaining_bound,
            "search",
            workspace.is_compiled,
        )

    def generate_steps(self) -> Iterator[SolutionBatch | None]:
        variable_count, previous, listed_count = len(self._problem.factors.sizes), None, 0
        sizes = generate_round_sizes()
        size = next(sizes)
        while proof := self._start_round(size, previous):
            yield from self._run_round(proof, listed_count)
            if proof.explorer.is_open:
                self.is_out_of_memory = proof.explorer.is_stuck
                return
            solutions, previous, bound = proof.explorer.solutions, proof, math.inf
            listed_count = len(solutions.costs)
            if solutions.is_limit_estimated:  # The estimate was too low, so the round is repeated.
                bound = solutions.limit
                listed_count = int(solutions.costs.searchsorted(bound))
            elif listed_count == size:
                bound, size = solutions.costs.item(-1), next(sizes)
            yield self._create_batch(
                solutions.costs[:listed_count], solutions.states[:listed_count], bound
            )
            if bound == math.inf:
                self.is_complete = True
                return
            self._finished_work += cost_model.estimate_round_work(size, variable_count)
            yield None  # The tree may be cheaper than the next round.
        self.is_out_of_memory = True

    def _run_round(self, proof: Proof, listed_count: int) -> Iterator[SolutionBatch | None]:
        """Yield the solutions that the bound has passed and, in the first round, the bound."""
        explorer, solutions, report_work = proof.explorer, proof.explorer.solutions, 0.0
        for _ in proof.run_steps():
            bound = min(explorer.bound, solutions.limit)
            count = int(solutions.costs.searchsorted(bound))
            if count > listed_count or not (listed_count or explorer.work < report_work):
                report_work, listed_count = explorer.work + _REPORT_INTERVAL_WORK, count
                yield self._create_batch(solutions.costs[:count], solutions.states[:count], bound)
            else:
                yield None

    def _start_round(self, size: int, previous: Proof | None) -> Proof | None:
        """Return a round that finds `size` solutions, or None if it cannot fit in memory."""
        problem = self._problem
        factors = problem.factors
        options = problem.options
        if (dimensions := Dimensions.from_factors(factors, size, options, is_long=False)) is None:
            return None
        if previous:
            self._saved_roots.remove_exhausted(previous.explorer.solutions.limit)
            workspace = Workspace.from_root(self._saved_roots.get_first().root, dimensions)
        else:
            retained = problem.planner.retained_variables
            is_hidden = np.full(len(factors.sizes), bool(retained))
            is_hidden[list(retained)] = False
            workspace = Workspace(dimensions, factors.arithmetic.compiled)
            workspace.load_factors(factors, is_hidden)
            if not factors.arithmetic.is_selective:
                element_count = min(_CACHE_ELEMENT_COUNT, dimensions.cell_capacity // 64 + 1)
                workspace.resize_cache(element_count, salt=1)
                set_branching_order(workspace, Planner(factors.scopes))
        limit = self._cost_sign * self._request.cutoff - workspace.reals.base_cost.item(0)
        if limit < math.inf and not factors.arithmetic.is_integral:
            limit += 2 * workspace.compute_tolerance(limit)  # The caller compares the true values.
        self._finished_work = self.count_work()
        explorer = self._explorer = Explorer(workspace, Solutions(size, limit), None)
        proof = Proof(problem, self._request, explorer, self._map_tasks, self._saved_roots)
        if previous:
            proof.resume_from_round(previous)
        return proof

"""Incumbents for marginal MAP, where branch and bound is too slow at summing its leaves.

The first is taken from the most probable configuration, and the others change one variable of the
best so far. Each is summed exactly, on the tree of the variables that are not retained.
"""

import math
from collections.abc import Generator, Iterator
from contextlib import closing

import attrs
import numpy as np
from numpy.typing import NDArray

from valuation import cost_model
from valuation.planning.planner import Planner
from valuation.planning.problem import Problem
from valuation.search.branch_and_bound import BranchAndBound
from valuation.search.explorer import TaskMapper
from valuation.search.loading import replace_costs
from valuation.solver.marginalisation import compute_total


class LocalSearch:
    """Hill climbing on the retained variables of `problem`, whose cells are log weights."""

    def __init__(self, problem: Problem, map_tasks: TaskMapper) -> None:
        self._problem, self._map_tasks = problem, map_tasks
        self._retained = np.sort(problem.planner.retained_variables)
        self._leaf_factors = problem.factors.drop_variables(self._retained)
        self._leaf_planner = Planner(self._leaf_factors.scopes)
        self._best_value, self._best_states = -math.inf, np.zeros(0, np.int32)
        self._neighbours = self._generate_neighbours()

    def run_stage(self, work_budget: float) -> Iterator[tuple[float, NDArray[np.int32]]]:
        """Yield the log sum and the states of each new assignment, for about `work_budget`."""
        ordering_work = cost_model.STAGE_ORDERING_FRACTION * work_budget
        if not self._leaf_planner.has_tree_within(work_budget, ordering_work):
            return
        leaf_work = cost_model.estimate_leaf_sum_work(
            self._leaf_planner.find_order(ordering_work).cells
        )
        candidates = self._neighbours
        if self._best_value == -math.inf:
            candidates = self._generate_most_probable(work_budget)
        for _, states in zip(range(int(work_budget / leaf_work) + 1), candidates, strict=False):
            value = self._compute_log_sum(states)
            if value > self._best_value:
                self._best_value, self._best_states = value, states
            yield value, states

    def _generate_most_probable(self, work_budget: float) -> Generator[NDArray[np.int32]]:
        """Yield the retained states of the best configuration that `work_budget` finds, if any."""
        factors, options = (
            self._problem.factors,
            attrs.evolve(self._problem.options, method="search"),
        )
        costs = replace_costs(factors, -factors.cells, is_integral=False)
        problem = Problem(costs, Planner(factors.scopes), options)
        with closing(BranchAndBound.from_costs(problem, self._map_tasks, 1)) as search:
            any(len(batch.values) for batch in search.run_stage(work_budget))
            batch = search.get_incumbents()
        if batch is not None:
            yield batch.materialise_states(factors.sizes)[0, self._retained].astype(np.int32)

    def _generate_neighbours(self) -> Generator[NDArray[np.int32]]:
        """Yield changes to one variable of the best assignment, until none has improved it."""
        previous_value = -math.inf
        while previous_value < self._best_value:
            previous_value = self._best_value
            for index, size in enumerate(self._problem.factors.sizes[self._retained].tolist()):
                for state in np.delete(np.arange(size), self._best_states[index]):
                    states = self._best_states.copy()
                    states[index] = state
                    yield states

    def _compute_log_sum(self, states: NDArray[np.int32]) -> float:
        offset = self._problem.factors.compute_conditioned_offsets(self._retained, states)
        options = attrs.evolve(self._problem.options, method="tree")
        factors = attrs.evolve(self._leaf_factors, offset=offset)
        return float(compute_total(Problem(factors, self._leaf_planner, options))[0])

"""Ranking where a value is its worst entry, as in `boolean`, `max-min` and `min-max`.

The solutions at least as good as a level are those of a constraint problem, which forbids every
worse entry. So branch and bound propagates those constraints, and bisection finds each next level.
"""

import math
from collections.abc import Generator, Iterator

import attrs
import numpy as np

from valuation.planning.problem import Problem
from valuation.ranking.solutions import RankingRequest, SolutionBatch
from valuation.search.branch_and_bound import BranchAndBound, ResumableSearch
from valuation.search.explorer import TaskMapper
from valuation.search.loading import replace_costs


class LevelSearch(ResumableSearch):
    """Lists the solutions of each level in turn, each time with all the better ones."""

    def __init__(self, problem: Problem, request: RankingRequest, map_tasks: TaskMapper) -> None:
        super().__init__()
        self._problem, self._request, self._map_tasks = problem, request, map_tasks
        self._incumbents: SolutionBatch | None = None
        self._work = 0.0

    def get_incumbents(self) -> SolutionBatch | None:
        return self._incumbents

    def count_work(self) -> float:
        return self._work

    def generate_steps(self) -> Iterator[SolutionBatch | None]:
        factors, cutoff = self._problem.factors, self._request.cutoff
        arithmetic, listed_count, first = factors.arithmetic, 0, 0
        levels = np.unique(np.append(factors.cells, arithmetic.encoded_algebra.unit))
        levels = levels[arithmetic.is_better(levels, cutoff)][:: -arithmetic.sign].tolist()
        while first < len(levels):
            # Bisect for the best level that has a solution that is not yet listed.
            last, distance = len(levels), len(levels) if not listed_count else 1
            while first < last and len(levels) - first > 1:
                middle = min(first + distance - 1, (first + last - 1) // 2)
                count = yield from self._search_level(
                    levels[middle], listed_count + 1, levels[first]
                )
                if self.has_stopped:
                    return
                first, last = (first, middle) if count > listed_count else (middle + 1, last)
                distance *= 2
            if first < len(levels):
                listed_count = yield from self._search_level(levels[first], math.inf, levels[first])
                if self.has_stopped:
                    return
            first += 1
        self.is_complete = True

    def _search_level(
        self, level: float, solution_limit: float, bound: float
    ) -> Generator[SolutionBatch | None, None, int]:
        """Count the solutions at least as good as `level`. List them if there is no limit."""
        factors, count = self._problem.factors, 0
        costs = np.where(
            factors.arithmetic.is_better(factors.cells, level, include_ties=True), 0, math.inf
        )
        problem = attrs.evolve(
            self._problem, factors=replace_costs(factors, costs, is_integral=True)
        )
        search = BranchAndBound.from_costs(problem, self._map_tasks)
        start = self._work
        for batch in search.generate_steps():
            self._work = start + search.count_work()
            if batch is None:
                yield None
                continue
            states = batch.materialise_states(factors.sizes)
            values, count = factors.evaluate_configurations(states), max(count, len(states))
            rows = factors.arithmetic.sort_best_first(values)
            if solution_limit < math.inf and len(rows):  # A better level may have more solutions.
                self._incumbents = SolutionBatch.from_arrays(
                    values[rows], states[rows], None, "search", batch.compiled
                )
                rows = rows[:0]
            yield SolutionBatch.from_arrays(
                values[rows], states[rows], bound, "search", batch.compiled
            )
            if count >= solution_limit:
                return count
        self.has_stopped, self.is_out_of_memory = not search.is_complete, search.is_out_of_memory
        return count

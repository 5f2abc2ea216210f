"""Ranking by the cheapest exact method: stages of bounded search, and finally the exact tree.

Each stage has a multiple of the work budget of the last, and search ends once the tree would cost
only ten stages. Budgets do not depend on k, so a shorter ranking is a prefix of a longer one.
"""

from collections.abc import Callable, Iterator
from contextlib import closing
from functools import cached_property, partial

import attrs

from valuation import cost_model
from valuation.engine.arithmetic import Arithmetic
from valuation.engine.statistics import measure_iteration
from valuation.errors import TooLargeError
from valuation.planning.options import Options
from valuation.planning.problem import Problem
from valuation.planning.slices import Slices
from valuation.ranking.solutions import RankingRequest, SolutionBatch
from valuation.solver.exact_ranking import make_memory_error, rank_exactly
lazy from valuation.planning.forbidden_cells import SparseTree, plan_sparse_tree
lazy from valuation.search.best_first import BestFirstSearch
lazy from valuation.search.branch_and_bound import BranchAndBound, ResumableSearch
lazy from valuation.search.conditioning import ConditioningSearch
lazy from valuation.search.level_search import LevelSearch
lazy from valuation.solver.deduplication import drop_duplicates
lazy from valuation.solver.executor import map_tasks

# From the budget of a stage, the cells of a tree that replaces it.
type _TreeRule = Callable[[float], float]


@attrs.define
class Incumbents:
    """Gives the caller the best solutions that search has found, whether proved or not."""

    get_batch: Callable[[], SolutionBatch | None] = lambda: None


class SparseAlternative:
    """Ends a long search if the tree is cheap once its forbidden rows are left out."""

    def __init__(self, problem: Problem) -> None:
        self._problem = problem

    @cached_property
    def _tree(self) -> SparseTree | None:
        if not can_search(self._problem):
            return None
        return plan_sparse_tree(self._problem, cost_model.MAX_SPARSE_TREE_WORK)

    def plan_slices(self, work_budget: float) -> Slices | None:
        """Return that tree, if it should follow a stage with `work_budget`."""
        problem = self._problem
        if problem.options.method != "auto" or work_budget < cost_model.MIN_SPARSE_TREE_STAGE_WORK:
            return None
        tree = self._tree
        if tree is None or tree.work > cost_model.SPARSE_TREE_WORK_RATIO * work_budget:
            return None
        self._tree = None
        try:
            return tree.problem.plan_slices()
        except TooLargeError:  # The joins exceed their estimate, so the search continues.
            return None


def generate_solutions(
    problem: Problem, request: RankingRequest, incumbents: Incumbents | None = None
) -> Iterator[SolutionBatch]:
    """Yield solutions in rank order, in batches. The last may pass `request.solution_limit`."""
    if should_search(problem, compute_first_budget(problem)):
        batches = _run_stages(problem, request, incumbents or Incumbents())
        yield from drop_duplicates(measure_iteration("search", batches), problem, request)
    else:
        yield from rank_exactly(problem.plan_slices(), request, problem.options)


def should_start_with_search(problem: Problem) -> bool:
    """Return whether a ranking would try bounded search before the exact tree."""
    is_selective = problem.factors.arithmetic.is_selective
    return is_selective and should_search(problem, compute_first_budget(problem))


def generate_stage_budgets(
    problem: Problem, work_budget: float, tree_rule: _TreeRule = cost_model.compute_tree_work
) -> Iterator[float]:
    """Yield the budget of each stage, until the exact tree is within `tree_rule` of it."""
    while should_search(problem, work_budget, tree_rule) and is_within_limit(
        problem.options, work_budget
    ):
        yield work_budget
        work_budget *= cost_model.STAGE_GROWTH_FACTOR


def is_log_sum(arithmetic: Arithmetic) -> bool:
    """Return whether the cells are the logs of weights, which `marginalise` adds."""
    return arithmetic.is_log_scale and arithmetic.is_scalar and not arithmetic.is_selective


def compute_first_budget(problem: Problem) -> float:
    factors = problem.factors
    if problem.options.method == "search":
        cell_count = float(factors.scopes.count_cells().sum())
        return cost_model.estimate_forced_stage_work(len(factors.sizes), cell_count)
    return cost_model.estimate_first_stage_work(len(factors.sizes), len(factors.cells))


def can_search(problem: Problem) -> bool:
    return problem.options.method != "tree" and problem.planner.fixed_tree is None


def should_search(
    problem: Problem, work_budget: float, tree_rule: _TreeRule = cost_model.compute_tree_work
) -> bool:
    """Return whether to run a stage with `work_budget` before the exact tree."""
    options = problem.options
    if options.method != "auto":
        return options.method == "search"
    max_work = cost_model.compute_max_tree_work(
        tree_rule(work_budget), has_executor=options.executor is not None
    )
    if options.memory and not options.fits_in_memory(cost_model.BYTES_PER_CLIQUE_CELL * max_work):
        max_work = max(max_work / 4, options.memory_budget / cost_model.BYTES_PER_CLIQUE_CELL)
    return not problem.planner.has_tree_within(
        max_work, cost_model.STAGE_ORDERING_FRACTION * work_budget
    )


def is_within_limit(options: Options, work_budget: float) -> bool:
    is_unlimited = options.method == "search" or options.time_limit is not None
    return is_unlimited or work_budget <= cost_model.MAX_STAGE_WORK


def has_real_costs(problem: Problem) -> bool:
    """Return whether values are sums of reals, in which the infeasible value is the worst."""
    arithmetic = problem.factors.arithmetic
    return bool(
        arithmetic.is_additive
        and arithmetic.sign * arithmetic.encoded_algebra.zero == -float("inf")
        and (arithmetic.is_integral or arithmetic.rounding)
        and len(problem.factors.sizes)
    )


def _has_levels(problem: Problem) -> bool:
    """Return whether a value is the worst of its entries, which are numbers."""
    arithmetic, algebra = problem.factors.arithmetic, problem.factors.arithmetic.encoded_algebra
    return bool(
        arithmetic.is_idempotent
        and arithmetic.sign
        and arithmetic.sign * (algebra.unit - algebra.zero) > 0
        and len(problem.factors.sizes)
    )


def _run_stages(
    problem: Problem, request: RankingRequest, incumbents: Incumbents
) -> Iterator[SolutionBatch]:
    """Yield the batches of stages with growing budgets, then those of the exact tree."""
    options = problem.options
    # A strategy, a queue or an observer that the caller passes applies to the enumerator alone.
    needs_enumerator = (
        options.strategy not in (None, "auto", "inverse") or options.queue or options.observer
    )
    search: ResumableSearch | BestFirstSearch = BestFirstSearch(problem, request)
    tree_rule = cost_model.compute_tree_work
    if (
        can_search(problem)
        and not needs_enumerator
        and (has_real_costs(problem) or _has_levels(problem))
    ):
        search_type = BranchAndBound if has_real_costs(problem) else LevelSearch
        search = search_type(problem, request, partial(map_tasks, options))
        tree_rule = cost_model.compute_tree_work_after_search
    incumbents.get_batch, fitting_budget = search.get_incumbents, compute_first_budget(problem)
    sparse_tree = SparseAlternative(problem)
    with closing(search):
        for work_budget in generate_stage_budgets(problem, fitting_budget, tree_rule):
            yield from search.run_stage(work_budget)
            if search.is_complete:
                return
            if sparse_slices := sparse_tree.plan_slices(work_budget):
                yield from rank_exactly(sparse_slices, request, options)
                return
            if search.has_stopped:
                break
            fitting_budget = work_budget if isinstance(search, BestFirstSearch) else fitting_budget
    try:
        slices = problem.plan_slices()
    except TooLargeError as error:
        if not (search.is_out_of_memory and is_within_limit(options, float("inf"))):
            raise TooLargeError(f"Bounded search did not finish. {error}") from None
    else:
        yield from rank_exactly(slices, request, options)
        return
    conditioning = ConditioningSearch(problem, request, fitting_budget, search.get_incumbents())
    incumbents.get_batch = conditioning.get_incumbents
    if not (yield from conditioning.generate_batches()):
        raise make_memory_error(conditioning.listed_count, options)

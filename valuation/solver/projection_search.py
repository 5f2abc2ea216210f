"""Ranking the retained variables by branch and bound: `over=`, and marginal MAP."""

from collections.abc import Generator, Iterator
from contextlib import closing, suppress
from functools import partial

from valuation import cost_model
from valuation.engine.statistics import measure_iteration
from valuation.errors import TooLargeError
from valuation.planning.problem import Problem
from valuation.ranking.solutions import RankingRequest, SolutionBatch
from valuation.solver.method_selection import (
    Incumbents,
    can_search,
    compute_first_budget,
    has_real_costs,
    is_log_sum,
    is_within_limit,
    should_search,
)
lazy from valuation.search.branch_and_bound import BranchAndBound
lazy from valuation.solver.deduplication import drop_duplicates
lazy from valuation.solver.executor import map_tasks
lazy from valuation.solver.local_search import LocalSearch


def search_projection(
    problem: Problem, request: RankingRequest, incumbents: Incumbents
) -> Generator[SolutionBatch, None, bool]:
    """Rank the retained variables by branch and bound, if their marginal is costly to compute.

    Return False, with no solution yielded, if the caller should compute that marginal after all.
    """
    arithmetic, options = problem.factors.arithmetic, problem.options
    is_exact = not (arithmetic.rounding and arithmetic.rounding.needs_refinement)
    is_supported = is_log_sum(arithmetic) or (is_exact and has_real_costs(problem))
    if not (is_supported and problem.planner.retained_variables and can_search(problem)):
        return False
    cell_count = problem.planner.find_order(cost_model.FEASIBILITY_ORDERING_WORK).cells
    # Otherwise the tree is sliced, and the slices are merged in a joint table.
    fits = options.fits_in_memory(cost_model.BYTES_PER_CLIQUE_CELL * cell_count)
    joint_count = problem.factors.sizes[list(problem.planner.retained_variables)].prod(dtype=float)
    has_tree = options.method == "auto" and (fits or joint_count < cost_model.MAX_JOINT_CELLS)
    if has_tree and cell_count < cost_model.MIN_SEARCHED_PROJECTION_WORK:
        return False
    search, listed_count = BranchAndBound(problem, request, partial(map_tasks, options)), 0
    incumbents.get_batch = search.get_incumbents
    batches = measure_iteration("search", _run_stages(problem, search, has_tree))
    with closing(search):
        for batch in drop_duplicates(batches, problem, request):
            listed_count += len(batch.values)
            yield batch
    if listed_count and not (search.is_complete or listed_count >= request.solution_limit):
        raise TooLargeError(
            f"Bounded search proved only {listed_count:,} solutions. Request fewer, increase "
            "memory=, or pass time_limit= to search for longer."
        )
    return bool(listed_count or search.is_complete)


def _run_stages(
    problem: Problem, search: BranchAndBound, has_tree: bool
) -> Iterator[SolutionBatch]:
    """Yield the batches of stages with growing budgets. The tree may replace an empty ranking."""
    options, work_budget, has_listed = problem.options, compute_first_budget(problem), False
    local_search = None
    while has_listed or not has_tree or should_search(problem, work_budget):
        if search.has_stopped or not is_within_limit(options, work_budget):
            return
        for batch in search.run_stage(work_budget):
            has_listed |= len(batch.values) > 0
            yield batch
        if search.is_complete:
            return
        is_long = work_budget > cost_model.MIN_LOCAL_SEARCH_WORK and not has_listed
        if is_long and is_log_sum(problem.factors.arithmetic):
            local_search = local_search or LocalSearch(problem, partial(map_tasks, options))
            with suppress(TooLargeError):  # No slice of a leaf's tree fits in memory.
                for value, states in local_search.run_stage(work_budget):
                    search.add_incumbent(value, states)
        work_budget *= cost_model.STAGE_GROWTH_FACTOR

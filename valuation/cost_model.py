"""Estimates of work, time and memory, on plain numbers.

The unit of work is the time that message passing takes for one clique cell. The estimates select
the plan, and the plan determines the order of ties, so changing one can reorder tied solutions.
"""

# The interpreted work that justifies reading the object cache.
LOAD_THRESHOLD_SECONDS = 0.04

# Message passing

# The work of a step before its first cell.
STEP_OVERHEAD = 200
# In clique cells: the work of one kernel call, and the least that is worth sharing between threads.
COMPILED_CHUNK_WORK, UFUNC_CHUNK_WORK, INTERPRETED_CHUNK_WORK = 4e7, 8e6, 2e5
MIN_THREADED_WORK = 2e6
INTERPRETED_SECONDS_PER_STEP = 8e-5
INTERPRETED_SECONDS_PER_CELL = 4e-7
UFUNC_SECONDS_PER_CELL, UFUNC_SECONDS_PER_LOG_SUM_CELL = 4e-8, 6e-8
INTERPRETED_SECONDS_PER_SCHEDULED_NODE = 2e-5
INTERPRETED_SECONDS_PER_SCHEDULED_ENTRY = 3e-6
INTERPRETED_SECONDS_PER_EVALUATED_ENTRY = 2e-7
INTERPRETED_SECONDS_PER_AXIS = 5e-7
INTERPRETED_SECONDS_PER_COUNTED_NODE = 2e-5
INTERPRETED_SECONDS_PER_COUNTED_CELL = 1e-7
INTERPRETED_SECONDS_PER_SAMPLED_STATE = 5e-6
DISTRIBUTE_SCHEDULING_TIME_RATIO = 4
# Two inputs are combined first if the clique is this large, and exceeds their union by the ratio.
MIN_PAIRING_CLIQUE_CELLS = 512.0
CACHE_CELLS = 30_000.0
MIN_PAIRING_RATIO_IN_CACHE, MIN_PAIRING_RATIO_OUT_OF_CACHE = 4.0, 24.0

# Elimination orders

# The work for finding a better order: at most this fraction of the tree's work, and this in total.
MAX_ORDERING_WORK_FRACTION = 0.2
MAX_ORDERING_WORK = 4e9
# Interpreted time, for each scope entry or, in the last case, for each chunk.
GRAHAM_SECONDS_PER_ENTRY = 1e-6
BREADTH_FIRST_SECONDS_PER_ENTRY = 3e-6
MIN_FILL_SECONDS_PER_ENTRY = 1e-5
MIN_FILL_SECONDS_PER_CHUNK = 0.03
# The operations between two deadline checks.
COMPILED_ORDERING_CHUNK, INTERPRETED_ORDERING_CHUNK = 30_000_000, 100_000
COPIED_BYTES_PER_OPERATION = 64
HYPERGRAPH_ORDERING_WORK = 2e8
ORDERING_UPDATE_OPERATIONS = 8  # The fixed cost of inserting an edge or updating a score.
TREE_SECONDS_PER_ENTRY = 1e-6  # Interpreted time, for each variable and each scope entry.


def estimate_ordering_trial_work(operation_count: int) -> int:
    """Return the work of a trial, including the operations before its first elimination."""
    return 5 * (operation_count + 30_000)


def estimate_first_trials_work(scope_entry_count: int) -> float:
    """Return the work below which a second trial is not affordable."""
    return 3e5 + 600.0 * scope_entry_count


# The exact tree and its slices

SECONDS_PER_CELL = 1e-9
# Approximate bytes per clique cell, for a tree that has no schedule yet.
BYTES_PER_CLIQUE_CELL = 4
# Page faults take time too, so above this many bytes smaller slices may be the faster plan.
LARGE_ALLOCATION_BYTES = 1 << 30
WORK_PER_ALLOCATED_BYTE = 0.5
# The ordering work that is spent before deciding whether a tree is feasible at all.
FEASIBILITY_ORDERING_WORK = 2e8
# In multiples of the work limit: above these, neither a better order nor other slices can help.
MAX_WORK_RATIO_FOR_REORDERING = 1e3
MAX_WORK_RATIO_FOR_RESLICING = 10
# An alternative elimination order with this many clique cells is not worth slicing.
MAX_ALTERNATIVE_ORDER_CELLS = 1e18
# Above this work, the error for an oversized tree reports its running time.
MIN_REPORTED_WORK = 1e10

# On an executor, a problem above `MIN_DISTRIBUTED_WORK` is divided into tasks of about `TASK_WORK`,
# unless that multiplies its total work by more than `MAX_TASK_WORK_RATIO`.
MIN_DISTRIBUTED_WORK = 1e8
TASK_WORK = 1e9
MIN_TASK_COUNT, MAX_TASK_COUNT = 8, 512
MAX_TASK_WORK_RATIO = 1.5

# Scopes with fewer entries than this fit in the CPU cache, so the order of factors is irrelevant.
CACHED_SCOPE_ENTRY_COUNT = 100_000
# Neighbouring factors that are this many tree positions apart cause a cache miss. Sorting the
# factors pays off from this fraction of misses.
CACHE_MISS_DISTANCE = 1000
MIN_CACHE_MISS_FRACTION = 0.25


def compute_work_limit(*, has_executor: bool, is_scalar: bool, has_objects: bool) -> float:
    """Return the work above which a problem is rejected: about three hours.

    An executor is assumed to have 100 cores. Cells that are tuples or Python objects are slower.
    """
    core_count = 100 if has_executor else 1
    slowdown = 1 if is_scalar else 500 if has_objects else 5
    return 1e13 * core_count / slowdown


def estimate_pass_bytes(
    *,
    cell_count: float,
    cell_bytes: int | None,
    scratch_cell_count: int,
    thread_count: int,
    table_count: int,
) -> float:
    """Return the peak bytes of one pass. `cell_bytes` is None if cells are Python objects."""
    cell_bytes = 56 if cell_bytes is None else cell_bytes
    scratch_bytes = (cell_bytes + 4) * thread_count * scratch_cell_count  # With int32 offsets.
    schedule_bytes = 120 * table_count
    return float(cell_bytes * cell_count + scratch_bytes + schedule_bytes)


def estimate_slice_work(schedule_work: float, table_count: int, factor_cell_count: int) -> float:
    """Return the work of one slice, including its overhead per table and per slice."""
    return schedule_work + (STEP_OVERHEAD * table_count + factor_cell_count) + 1e6


def estimate_slicing_trial_work(scope_entry_count: int) -> float:
    """Return the work of building one more tree and slicing it."""
    return 1e6 + 2e3 * scope_entry_count


def count_slicing_trials(plan_work: float, trial_work: float) -> int:
    """Return how many trees to try in one round, for at most 1% of `plan_work`."""
    return int(min(plan_work / trial_work / 100, 12))


def estimate_joint_table_bytes(cell_count: float, variable_count: int) -> float:
    """Return the bytes to tabulate a joint marginal: four floats and a configuration per cell."""
    return cell_count * (32 + variable_count)


# The enumerator


def estimate_record_seconds(node_count: int) -> float:
    """Return the interpreted time for the enumerator to create one record."""
    return 2e-4 + 3e-7 * node_count


def estimate_enumeration_seconds(node_count: int, solution_count: int) -> float:
    """Return the interpreted time to list solutions, counting a million at most."""
    return 1e-5 * node_count + estimate_record_seconds(node_count) * min(solution_count, 10**6)


def estimate_decoding_seconds(solution_count: int, variable_count: int) -> float:
    """Return the interpreted time to write the states of solutions."""
    return solution_count * (2e-5 + 5e-8 * variable_count) + 1e-6 * variable_count


def estimate_records_per_poll(node_count: int, max_row_length: int, is_compiled: bool) -> int:
    """Return how many records take under a second, even if each changes every node."""
    return max(1, int((4e8 if is_compiled else 3e6) / (node_count * (max_row_length + 50))))


# Side constraints, diverse solutions and counting

# The ordering work for the tree that side constraints are encoded along.
CONSTRAINT_ORDERING_WORK = 1e8
# Under bounded search, this many optima are enumerated before they are counted on the exact tree.
INITIAL_OPTIMA_LIMIT = 256


def compute_optima_limit(variable_count: int) -> int:
    """Return the optima to enumerate if the exact tree is too large: some seconds of work."""
    return 30_000_000 // (variable_count + 20)


def estimate_filter_limit(tree_work: float, variable_count: int, distance: int) -> float:
    """Return the solutions that cost as much to filter as one more constraint on the distance."""
    constraint_work = (tree_work + 1e4 * variable_count) * (distance + 1)
    return float(min(constraint_work / (5000 + 3 * variable_count), 3e5))


# Stages of bounded search

# The ratio between the work budgets of consecutive stages.
STAGE_GROWTH_FACTOR = 4
# The budget of the last stage, if the tree is too large and there is no time limit. All stages
# together then take under a minute.
MAX_STAGE_WORK = 2.5e10
# The fraction of a stage's budget for the elimination order.
STAGE_ORDERING_FRACTION = 0.1
# The exact tree replaces a stage once it costs only this many times as much.
TREE_WORK_RATIO = 10.0
# A tree with more cells is slower for each of them, and needs a longer search for its order.
_SMALL_TREE_CELLS = 4e7
# A tree without its forbidden rows is considered after a stage of this work, since that takes a
# while. It replaces search once it costs this many times a stage, if it takes about a minute.
MIN_SPARSE_TREE_STAGE_WORK, SPARSE_TREE_WORK_RATIO, MAX_SPARSE_TREE_WORK = 4e8, 8, 4e10
MIN_SPARSE_SUM_WORK = 3e9  # For a sum, it is considered in place of a tree of this work.
# The bytes of one digest in the set that deduplicates solutions between stages.
BYTES_PER_SOLUTION_DIGEST = 120


def compute_tree_work(stage_work: float) -> float:
    """Return the cells of a tree that replaces a stage which starts again from nothing."""
    return TREE_WORK_RATIO * stage_work


def compute_tree_work_after_search(stage_work: float) -> float:
    """As `compute_tree_work`, for a stage that continues the earlier ones.

    They took a third of `stage_work`. So search adds at most half to the time of a small tree. It
    gets longer against a large one, since it also tries the tree of its reduced problem.
    """
    return max(min(3 * stage_work, _SMALL_TREE_CELLS), stage_work / 4)


def estimate_first_stage_work(variable_count: int, factor_cell_count: int) -> float:
    """Return the smallest budget at which a stage is not mostly overhead."""
    return 4e5 + 2.0 * STEP_OVERHEAD * variable_count + 8.0 * factor_cell_count


def estimate_forced_stage_work(variable_count: int, factor_cell_count: float) -> float:
    """Return the first budget for method="search", at which even small cliques are split."""
    return 1 + 8.0 * variable_count + factor_cell_count


def compute_max_tree_work(tree_work: float, *, has_executor: bool) -> float:
    """Return the cells of a tree that takes as long as `tree_work` does on one core."""
    if has_executor and tree_work > 1e9:
        tree_work *= 10  # Workers share the tree better than the search.
    # In a large tree, allocation costs more than the cells do, and slices repeat work.
    return min(tree_work, max(tree_work / 4, LARGE_ALLOCATION_BYTES / BYTES_PER_CLIQUE_CELL))


# Best-first search

# Mini-buckets follow the tree, so they get more work for its order than a stage does.
MINI_BUCKET_ORDERING_FRACTION = 0.4
# A mini-bucket schedule below this work is always affordable, and not worth tuning.
NEGLIGIBLE_WORK = 1e6
# A search needs this many times the bytes of its tables, to leave capacity for its solutions.
SEARCH_MEMORY_MULTIPLIER = 2
# The peak bytes per byte of an enumerator, whose buffers are copied when they double in size.
ENUMERATOR_GROWTH_MULTIPLIER = 3
# The factor on the mini-bucket size after a schedule has exceeded the memory budget.
MINI_BUCKET_SHRINK_FACTOR = 1 / 16


def estimate_mini_bucket_cells(work_budget: float, variable_count: int) -> float:
    """Return the first mini-bucket size to try: an equal part of `work_budget` for each bucket."""
    return max(work_budget / (variable_count + 1), 2.0)


def is_schedule_affordable(schedule_work: float, work_budget: float) -> bool:
    """Return whether a mini-bucket schedule exceeds `work_budget` by less than half."""
    return schedule_work < 1.5 * work_budget or schedule_work < NEGLIGIBLE_WORK


def is_schedule_large_enough(schedule_work: float, work_budget: float) -> bool:
    """Return whether larger mini-buckets are not worth another scheduling attempt."""
    return schedule_work > work_budget / 3 or work_budget < NEGLIGIBLE_WORK


def estimate_record_work(node_count: int, scope_state_count: int) -> float:
    """Return the work of one enumerator record: it computes up to 30 rows and scans every node."""
    row_work = 250 + scope_state_count / node_count
    return row_work * min(node_count, 30) + 6 * node_count


def count_budgeted_records(
    work_budget: float, record_work: float, node_count: int, *, is_forced: bool
) -> float:
    """Return the records that a search may create before it has produced a solution."""
    record_count = max(work_budget / record_work, 2)
    return max(record_count, work_budget / node_count) if is_forced else record_count


def count_extra_records(solution_count: int, tree_work: float, record_work: float) -> float:
    """Return the extra records of a productive search, while it costs much less than the tree."""
    return 2 * solution_count + min(10 * solution_count, tree_work / record_work / 4)


# Branch and bound

# The work between two deadline checks.
COMPILED_SEARCH_CHUNK_WORK, INTERPRETED_SEARCH_CHUNK_WORK = 5e7, 3e5
# Below this many cells in its tree, a marginal for over= is computed without trying search.
MIN_SEARCHED_PROJECTION_WORK = 1e9
# After a stage of this work, marginal MAP also looks for incumbents by local search.
MIN_LOCAL_SEARCH_WORK = 3e7
# Slices are merged in a joint table only if it has fewer cells than this.
MAX_JOINT_CELLS = 1e7


def estimate_unreduced_sum_work(variable_count: int, factor_cell_count: int) -> float:
    """Return the work of a tree below which reducing a sum first would not pay."""
    return 3e7 + 1e4 * variable_count + 100.0 * factor_cell_count


def estimate_loading_seconds(record_count: int, cell_count: int) -> float:
    """Return the interpreted time to load a network, and to search it, which always follows."""
    return 2e-4 * record_count + 1e-5 * cell_count


def estimate_round_work(solution_count: int, variable_count: int) -> float:
    """Return the least work for a round of search to list `solution_count` solutions."""
    return 1e6 + 20.0 * solution_count * (variable_count + 20)


def estimate_leaf_work(solution_count: int, variable_count: int) -> float:
    """Return the work to extend one leaf of a search to `solution_count` solutions."""
    return 5.0 * solution_count * variable_count


def estimate_leaf_sum_work(tree_cells: float) -> float:
    """Return the work to plan a tree's slices, and to sum it on the log scale."""
    return 1e6 + 4 * tree_cells

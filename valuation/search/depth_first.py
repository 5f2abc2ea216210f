"""Depth-first branch and bound on a `Network`, which is reduced again at every node.

A branch restricts one variable to a range of states, and its sibling excludes that range. An
independent component is solved apart, into a pool of its own. The kernel can pause between any two
nodes, and its path then describes the subproblems that remain.
"""

from math import inf

from valuation.jit.kernel import Kernel
from valuation.jit.linker import inlined, routine
from valuation.jit.types import Floats
from valuation.search.branching import (
    apply_decision,
    branch_on_variable,
    choose_variable,
    compute_sum_allowance,
    open_level,
    record_conflict,
    take_branch,
    take_first_member,
)
from valuation.search.clusters import extend_tables
from valuation.search.components import (
    CACHE_ELEMENT_LENGTH,
    Cache,
    extract_members,
    hash_component,
    mark_component,
)
from valuation.search.decoding import decode_states
from valuation.search.momentum import tighten_root_bound
from valuation.search.network import (
    DOMINATE,
    ELIMINATE_SMALL,
    HIDDEN,
    RECORD_LENGTH,
    Network,
    enqueue_record,
    undo_changes,
    write_field,
)
from valuation.search.reductions import run_reductions
from valuation.search.soft_consistency import tighten_bound
from valuation.search.solution_pool import add_solutions, count_pool_cells, create_pool, sort_pool
from valuation.search.stack_layout import (
    DECISION_LENGTH,
    EXCLUDE,
    FRAME_LENGTH,
    POOL_HEADER_LENGTH,
    Decisions,
)

# What a call does: reduce the root, start on the subproblem of a path, continue after a pause, or
# complete configurations of the root.
REDUCE_ROOT, START, RESUME, COMPLETE = range(4)
FINISHED, PAUSED, OUT_OF_MEMORY = range(3)
_FIRST_NODE_EFFORT = 16


@routine
def _select_pool(network: Network, pool: int) -> None:
    records = network.records
    write_field(network, records.pool, 0, pool)
    for column in range(int(network.pools.width[pool])):
        write_field(
            network, records.column, int(network.cells[pool + POOL_HEADER_LENGTH + column]), column
        )


@inlined
def _split_component(network: Network, cache: Cache) -> int:
    """Make a component the current subproblem, if that is due. Return 0 if its sum is cached."""
    pools = network.pools
    records, cells, reals = network.records, network.cells, network.reals
    pool = records.pool[0]
    start = records.member_offset[0]
    member_count = records.member_count[0]
    has_columns, capacity = False, int(pools.capacity[pool])
    for i in range(start, start + member_count):
        has_columns |= records.column[int(cells[i])] != HIDDEN
    is_summing = reals.is_sum[0] > 0 and not has_columns
    is_required = is_summing or (pools.width[pool] > 0 and not has_columns)
    if not (is_required or (reals.splits_components[0] and reals.limit[0] < inf)):
        return 1
    count = mark_component(network)
    is_marked = is_required or 2 * count <= member_count
    count = count if is_marked else member_count - count
    if not is_required and not (
        count
        and 4 * (records.cell_top[0] + count_pool_cells(count, capacity)) < reals.cell_capacity[0]
    ):
        return 1
    start = extract_members(network, count, is_marked)
    pool = create_pool(network, start, count, capacity, reals.limit[0] - reals.bound[0])
    if reals.is_sum[0] and not pools.width[pool]:
        pools.limit[pool] = inf
        hash_component(network, cache, start, count)
        element = (cache.key[0] & cache.index_mask) * CACHE_ELEMENT_LENGTH
        if cache.elements[element] == cache.key[0] and cache.elements[element + 1] == cache.key[1]:
            reals.bound[0] += cache.elements[element + 2]
            return 0
    open_level(network, 0, cache.key[0], cache.key[1])
    _select_pool(network, pool)
    write_field(network, records.member_offset, 0, start)
    write_field(network, records.member_count, 0, count)
    write_field(network, records.last_step, 0, 0)
    reals.bound[0] = 0.0
    return 1


@inlined
def _find_next_node(network: Network, cache: Cache, path: Decisions) -> int:
    """Move to the next open node. Return 0 if there is none."""
    records, frames, reals = network.records, network.frames, network.reals
    while True:
        frame, pool = records.level_start[0] - FRAME_LENGTH, records.pool[0]
        variable = int(frames.variable[frame])
        if pool == network.counters.root_pool[0] and (
            not variable or network.pools.limit[pool] <= reals.known_bound[0]
        ):
            return 0
        undo_changes(network, int(frames.trail_top[frame]))
        reals.bound[0] = frames.bound[frame]
        if variable:
            take_branch(network, path, frame, EXCLUDE)
            return 1
        cost = sort_pool(network, pool)
        if network.pools.width[pool]:
            network.steps.previous[pool] = records.last_step[0]
            write_field(network, records.last_step, 0, pool)
        elif reals.is_sum[0]:
            element = (int(frames.low_state[frame]) & cache.index_mask) * CACHE_ELEMENT_LENGTH
            cache.elements[element], cache.elements[element + 1] = (
                frames.low_state[frame],
                frames.high_state[frame],
            )
            cache.elements[element + 2] = cost
        reals.bound[0] += cost
        if cost < inf:
            return 1


@inlined
def _complete_configurations(
    network: Network, configurations: Floats, row_count: int, variable_count: int
) -> None:
    """Each row is a cost, and then a state for each variable. Those of the members count."""
    records, start = network.records, network.records.member_offset[0]
    for row in range(0, row_count * (1 + variable_count), 1 + variable_count):
        for i in range(start, start + records.member_count[0]):
            variable = int(network.cells[i])
            state = int(configurations[row + variable // RECORD_LENGTH])
            index = records.offset[variable] + records.size[variable] + state
            records.fixed_state[variable] = int(network.cells[index])
        network.reals.bound[0] = configurations[row]
        add_solutions(network)


@Kernel
def search_nodes(
    network: Network,
    cache: Cache,
    path: Decisions,
    configurations: Floats,
    mode: int,
    variable_count: int,
    path_length: int,
    capacity: int,
    limit: float,
    work_target: int,
    work_limit: int,
) -> int:
    """Search for the `capacity` best solutions below `limit`, under the decisions of `path`.

    Pause at `work_target` outside components, and at `work_limit` anywhere. A dive assigns the
    variables in order and without sweeps, until its first conflict or solution. With `COMPLETE`,
    `path_length` counts `configurations`.
    """
    records, cells, pools = network.records, network.cells, network.pools
    counters, reals = network.counters, network.reals
    if mode != RESUME:
        reals.limit[0] = -inf if counters.trail_top[0] else limit
        if counters.trail_top[0]:
            run_reductions(network)  # At this limit, it only empties the queues of a paused search.
        undo_changes(network, 0)
        reals.bound[0] = reals.root_bound[0]
        counters.conflict_variable[0] = 0
        counters.is_first_node[0] = 1
        counters.sweep_count[0] = counters.last_restricted[0] = counters.is_first_branch[0] = 0
    if mode == REDUCE_ROOT:
        for i in range(records.member_count[0]):
            enqueue_record(network, int(cells[records.member_offset[0] + i]), ELIMINATE_SMALL)
            enqueue_record(network, int(cells[records.member_offset[0] + i]), DOMINATE)
        reals.limit[0] = limit + compute_sum_allowance(network)
        extend_tables(network, RECORD_LENGTH * (1 + variable_count))
        is_feasible = tighten_root_bound(network)
        if is_feasible and counters.is_diving[0]:
            decode_states(network)
        reals.root_bound[0], counters.trail_top[0] = reals.bound[0] if is_feasible else inf, 0
        reals.bound[0] = reals.root_bound[0] - compute_sum_allowance(network)
        return FINISHED
    if mode != RESUME:
        if (
            2 * (records.cell_top[0] + count_pool_cells(variable_count, capacity))
            > reals.cell_capacity[0]
        ):
            return OUT_OF_MEMORY
        counters.root_pool[0] = create_pool(network, 1, variable_count, capacity, limit)
        open_level(network, 0, 0.0, 0.0)
        _select_pool(network, counters.root_pool[0])
        if mode == COMPLETE:
            _complete_configurations(network, configurations, path_length, variable_count)
            return FINISHED
        write_field(network, records.path_length, 0, path_length * DECISION_LENGTH)
        for decision in range(0, records.path_length[0], DECISION_LENGTH):
            apply_decision(network, path, decision, int(path.kind[decision]))
    while counters.work[0] < (
        work_target if records.pool[0] == counters.root_pool[0] else work_limit
    ):
        if counters.trail_top[0] > reals.trail_capacity[0]:
            return OUT_OF_MEMORY
        pool, variable = records.pool[0], 0
        is_summing = reals.is_sum[0] > 0 and not pools.width[pool]
        reals.limit[0] = inf if is_summing else pools.limit[pool] + compute_sum_allowance(network)
        counters.node_count[0] += 1
        counters.work[0] += 300
        if counters.is_diving[0] and run_reductions(network):
            variable = take_first_member(network)
        # The first node lacks the sweeps that its ancestors would have run.
        min_gain = reals.min_sweep_gain[0] / (
            _FIRST_NODE_EFFORT if counters.is_first_node[0] else 1
        )
        max_sweeps = 0 if is_summing else int(reals.max_sweeps[0])
        is_feasible = variable or tighten_bound(network, max_sweeps, min_gain)
        counters.is_first_node[0] = 0
        if is_feasible and records.member_count[0]:
            if 2 * (records.cell_top[0] + 2 * records.member_count[0]) > reals.cell_capacity[0]:
                return OUT_OF_MEMORY
            if not variable and _split_component(network, cache):
                variable = choose_variable(
                    network, reals.is_sum[0] > 0 and not pools.width[records.pool[0]]
                )
            if variable:
                branch_on_variable(network, path, variable)
            continue
        frame, counters.is_diving[0] = records.level_start[0] - FRAME_LENGTH, 0
        if is_feasible:
            add_solutions(network)
            counters.conflict_variable[0] = 0
        else:
            record_conflict(network, int(network.frames.variable[frame]))
        if not _find_next_node(network, cache, path):
            return FINISHED
    return PAUSED

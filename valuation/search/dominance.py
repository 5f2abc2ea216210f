"""Removing the states that are never better than another state of their variable.

A solution with such a state costs at least as much as the one that has the dominant state instead.
So search looks only for the latter, and a step in `solution_pool` derives the former from it.
"""

from math import inf

from valuation.jit.linker import inlined, routine
from valuation.search.branching import MAX_ASSIGNED_DOMAIN_SIZE
from valuation.search.network import (
    HIDDEN,
    RESTRICT,
    Network,
    allocate_cells,
    copy_cells,
    copy_on_write,
    enqueue_record,
    has_capacity,
    write_field,
)
from valuation.search.solution_pool import push_step
from valuation.search.stack_layout import AXIS_HEADER_LENGTH, STEP_HEADER_LENGTH
from valuation.search.table_operations import OPERATION_WORK, compute_max_difference


@inlined
def _can_push_step(network: Network, variable: int) -> int:
    """Return whether the step fits, and a solution has the state of every neighbour."""
    records, entry = network.records, network.records.first_entry[variable]
    count = STEP_HEADER_LENGTH + AXIS_HEADER_LENGTH + 2 * records.size[variable]
    while entry:
        table, entry = records.table[entry], records.next_entry[entry]
        axis, count = records.first_entry[table], count + STEP_HEADER_LENGTH
        count += records.cell_count[table]
        while axis:
            if records.column[records.variable[axis]] == HIDDEN:
                return 0
            count += AXIS_HEADER_LENGTH + records.size[records.variable[axis]]
            axis = records.outer_entry[axis]
    return int(has_capacity(network, 2 * (count + records.cell_top[0])))  # Search needs the rest.


@inlined
def _push_dominance_step(network: Network, variable: int, best: int, min_surplus: float) -> None:
    """Keep the costs of `best`, and of each state whose surplus in `buffer` is below the margin."""
    records, steps, cells = network.records, network.steps, network.cells
    previous, entry = records.last_step[0], records.first_entry[variable]
    while entry:
        push_step(network, variable, entry)
        table, entry = records.table[entry], records.next_entry[entry]
        source, count = records.offset[table], records.cell_count[table]
        if source >= records.level_start[0]:  # This level would overwrite the cells.
            target = allocate_cells(network, count)
            copy_cells(cells, source, cells, target, count)
            steps.table_offset[records.last_step[0]] = target
        network.counters.work[0] += 3 * OPERATION_WORK + count // 4
    last_table, size, source = (
        records.last_step[0],
        records.size[variable],
        records.offset[variable],
    )
    target = allocate_cells(network, size)
    for state in range(size):
        is_kept = state == best or 0 <= network.buffer[state] < network.reals.dominance_margin[0]
        cells[target + state] = cells[source + state] if is_kept else inf
    write_field(network, records.last_step, 0, previous)
    push_step(network, variable, 0)
    step = records.last_step[0]
    steps.table_offset[step], steps.last_table[step] = target, last_table
    steps.dominant_state[step], steps.min_excess[step] = best, min_surplus


@routine
def prune_dominated_states(network: Network, variable: int) -> None:
    """Forbid each state that always costs at least as much as the cheapest unary state."""
    records, cells, buffer = network.records, network.cells, network.buffer
    size, offset, best = records.size[variable], records.offset[variable], 0
    is_hidden = records.column[variable] == HIDDEN
    margin = 0.0 if is_hidden else network.reals.dominance_margin[0]
    # A range that a later branch excludes could contain a derived state, which an open node that
    # is restored from its path would then miss. The steps of the root apply to every node.
    required = margin if records.pool[0] and size > MAX_ASSIGNED_DOMAIN_SIZE else 0.0
    if is_hidden and network.reals.is_sum[0]:
        return
    for state in range(size):
        best = state if cells[offset + state] < cells[offset + best] else best
    min_surplus = inf
    for state in range(size):
        surplus = cells[offset + state] - cells[offset + best] if state != best else -1.0
        entry = records.first_entry[variable]
        while entry and surplus >= required:
            surplus -= compute_max_difference(network, entry, best, state, surplus - required)
            entry = records.next_entry[entry]
        buffer[state] = surplus if surplus >= required else -1.0
        min_surplus = min(min_surplus, surplus) if surplus >= required else min_surplus
    if min_surplus < margin and _can_push_step(network, variable):
        _push_dominance_step(network, variable, best, min_surplus)
        margin = 0.0
    for state in range(size):
        if buffer[state] >= margin:
            cells[copy_on_write(network, variable) + state] = inf
            enqueue_record(network, variable, RESTRICT)

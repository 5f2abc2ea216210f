"""Reductions that shrink a `Network` and keep every solution that can still be listed.

Each runs only on the variables and tables that have changed since it last ran, until none applies.
"""

from math import inf

from valuation.jit.linker import inlined, routine
from valuation.search.dominance import prune_dominated_states
from valuation.search.network import (
    DOMINATE,
    ELIMINATE_SMALL,
    HIDDEN,
    MERGE,
    PROJECT,
    QUEUE_COUNT,
    QUEUE_END,
    RESTRICT,
    SUBSTITUTE,
    Network,
    copy_on_write,
    enqueue_record,
    reserve_cells,
    write_field,
)
from valuation.search.table_operations import (
    OPERATION_WORK,
    add_along_axis,
    compute_max_difference,
    compute_min_marginal,
    get_axis_size,
    list_overlapping_tables,
    marginalise_cells,
    merge_table,
    select_states,
)
from valuation.search.variable_elimination import eliminate_variable, substitute_variable

_MAX_PROJECTED_SIZE = 3


@inlined
def get_max_unary_cost(network: Network, variable: int) -> float:
    """Return the unary cost from which a state is pruned. Every term of a sum counts."""
    if network.reals.is_sum[0] and network.records.column[variable] == HIDDEN:
        return inf
    return float(network.reals.limit[0] - network.reals.bound[0])


@routine
def _restrict_domain(network: Network, variable: int) -> None:
    """Move the least unary cost to the bound, and remove the states that exceed the limit."""
    records, cells, indices = network.records, network.cells, network.indices
    size, source, new_size = records.size[variable], records.offset[variable], 0
    minimum = marginalise_cells(cells, source, 1, size, False)
    network.reals.bound[0] += minimum
    network.counters.last_restricted[0] = variable
    network.counters.work[0] += OPERATION_WORK + 2 * size
    if not network.reals.bound[0] < network.reals.limit[0]:
        return
    max_cost = get_max_unary_cost(network, variable)
    for state in range(size):
        indices[new_size] = state
        new_size += cells[source + state] - minimum < max_cost
    if new_size == size and not minimum:
        return
    target = reserve_cells(network, variable, 2 * new_size)
    for i in range(new_size):
        cells[target + i] = cells[source + indices[i]] - minimum
    for i in range(new_size):
        cells[target + new_size + i] = cells[source + size + indices[i]]
    if new_size == size:
        return
    entry = records.first_entry[variable]
    # A large domain shrinks often, and the next sweep projects its tables in any case.
    should_project = new_size <= _MAX_PROJECTED_SIZE or not network.reals.max_sweeps[0]
    while entry:
        table, following = records.table[entry], records.next_entry[entry]
        select_states(network, entry, new_size, cells, records.offset[table])
        if should_project:
            enqueue_record(network, table, PROJECT)
            network.marks.cause[table] = variable
        entry = following
    enqueue_record(network, variable, ELIMINATE_SMALL)
    write_field(network, records.cell_count, variable, 2 * new_size)
    write_field(network, records.size, variable, new_size if new_size > 1 else 0)
    if new_size == 1:
        write_field(network, records.fixed_state, variable, int(cells[target + 1]))


@routine
def _project_table(network: Network, table: int) -> None:
    """Move each min-marginal to the unary costs, and drop each axis that then has no effect.

    This propagates forbidden cells, and splits off the variables that the table is separable in.
    """
    records, buffer, tolerance = network.records, network.buffer, network.reals.cell_tolerance[0]
    cause, network.marks.cause[table] = network.marks.cause[table], 0
    entry = records.first_entry[table]
    while entry:
        variable, outer = records.variable[entry], records.outer_entry[entry]
        size, maximum, feasible_state = get_axis_size(network, entry), 0.0, 0
        compute_min_marginal(network, entry, 0)
        for state in range(size):
            maximum = max(maximum, buffer[state])
        if maximum:
            offset = copy_on_write(network, variable)
            if maximum == inf:
                network.scores.cause[variable] = cause
            for state in range(size):
                network.cells[offset + state] += buffer[state]
                feasible_state = state if buffer[state] < inf else feasible_state
                buffer[state] = -buffer[state] if buffer[state] < inf else 0.0
            add_along_axis(network, entry, 0, inf)
            enqueue_record(network, variable, RESTRICT)
        state = size if records.arity[table] == 1 else 1
        while (
            state < size
            and compute_max_difference(network, entry, state, 0, tolerance) <= tolerance
            and compute_max_difference(network, entry, 0, state, tolerance) <= tolerance
        ):
            state += 1
        if state == size:
            network.indices[0] = feasible_state
            select_states(network, entry, 1, network.cells, records.offset[table])
        enqueue_record(network, variable, ELIMINATE_SMALL)
        enqueue_record(network, variable, DOMINATE)
        entry = outer
    if 0 < records.arity[table] <= 2:
        enqueue_record(network, table, SUBSTITUTE if records.arity[table] == 2 else PROJECT)


@routine
def _merge_nested_tables(network: Network, table: int) -> None:
    """Add `table` to one whose scope contains its own, and add to it those that it contains."""
    records, neighbours = network.records, network.neighbours
    for i in range(list_overlapping_tables(network, table, 0) >> 1):
        other, shared_count = neighbours[2 * i], neighbours[2 * i + 1]
        is_contained = shared_count < records.arity[other]
        if shared_count == records.arity[table if is_contained else other]:
            target = other if is_contained else table
            merge_table(network, target, table + other - target)
            enqueue_record(network, target, PROJECT)
            if is_contained:
                return


@routine
def run_reductions(network: Network) -> int:
    """Empty the queues. Return whether the bound is still below the limit."""
    counters, reals, queue = network.counters, network.reals, 0
    while queue < QUEUE_COUNT:
        record = network.queue_heads[queue]
        if record == QUEUE_END:
            queue += 1
            continue
        network.queue_heads[queue], network.marks.buffer[record + queue] = (
            network.marks.buffer[record + queue],
            0,
        )
        counters.work[0] += OPERATION_WORK
        is_table = PROJECT <= queue <= SUBSTITUTE
        if not (
            reals.bound[0] < reals.limit[0]
            and (network.records.arity[record] if is_table else network.records.size[record])
        ):
            if queue == PROJECT:
                network.marks.cause[record] = 0
            continue
        if queue == RESTRICT:
            _restrict_domain(network, record)
        elif queue == PROJECT:
            _project_table(network, record)
        elif queue == MERGE:
            _merge_nested_tables(network, record)
        elif queue == SUBSTITUTE:
            substitute_variable(network, record)
        elif queue == DOMINATE:
            prune_dominated_states(network, record)
        else:
            eliminate_variable(network, record, queue)
        queue = 0
    return int(reals.bound[0] < reals.limit[0])

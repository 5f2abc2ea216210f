"""The best solutions of a subproblem, and the steps that complete them.

A step is an eliminated variable with its clique table, some dominated states with their tables, or
the pool of a solved component. Each gives exact costs for its options, whatever the later steps
choose. So a leaf of the search yields its best solutions by applying the steps in reverse, keeping
only those that fit in the pool.
"""

from math import inf

from valuation.jit.linker import inlined, routine, vectorised
from valuation.jit.types import Ints
from valuation.search.network import HIDDEN, Network, allocate_cells, write_field
from valuation.search.stack_layout import (
    AXIS_HEADER_LENGTH,
    POOL_HEADER_LENGTH,
    SLOT_LENGTH,
    STEP_HEADER_LENGTH,
)
from valuation.search.table_operations import marginalise_cells


@routine
def push_step(network: Network, variable: int, entry: int) -> None:
    """Record that the table of `entry`, or else its unary costs, gives the costs of `variable`."""
    steps, axes = network.steps, network.axes
    records, cells = network.records, network.cells
    if records.column[variable] == HIDDEN:
        return
    step = allocate_cells(network, STEP_HEADER_LENGTH)
    record = records.table[entry] if entry else variable
    steps.previous[step], steps.variable[step] = records.last_step[0], variable
    steps.dominant_state[step] = -1
    steps.table_offset[step] = records.offset[record]
    entry = records.first_entry[record] if entry else 0
    while True:
        neighbour = records.variable[entry] if entry else variable
        size = records.size[neighbour]
        axis = allocate_cells(network, AXIS_HEADER_LENGTH + size)
        axes.variable[axis], axes.size[axis] = neighbour, size
        axes.stride[axis] = records.stride[entry] if entry else 1
        for state in range(size):
            cells[axis + AXIS_HEADER_LENGTH + state] = cells[
                records.offset[neighbour] + size + state
            ]
        if neighbour == variable:
            steps.own_axis[step] = axis
        entry = records.outer_entry[entry] if entry else 0
        if not entry:
            break
    steps.stop[step] = axis + AXIS_HEADER_LENGTH + size
    write_field(network, records.last_step, 0, step)


@inlined
def count_pool_cells(width: int, capacity: int) -> int:
    return POOL_HEADER_LENGTH + width + capacity * SLOT_LENGTH + (capacity * width + 1) // 2


@routine
def create_pool(network: Network, start: int, count: int, capacity: int, limit: float) -> int:
    """Return an empty pool for the variables `cells[start : start + count]` that are not hidden."""
    pools, slots = network.pools, network.slots
    cells, width = network.cells, 0
    pool = allocate_cells(network, 0)
    for i in range(start, start + count):
        if network.records.column[int(cells[i])] != HIDDEN:
            cells[pool + POOL_HEADER_LENGTH + width], width = cells[i], width + 1
    capacity, first_slot = capacity if width else 1, pool + POOL_HEADER_LENGTH + width
    allocate_cells(network, count_pool_cells(width, capacity))
    pools.variable[pool], pools.width[pool], pools.capacity[pool] = 0, width, capacity
    pools.limit[pool], pools.first_slot[pool] = limit, first_slot
    pools.first_row[pool] = 2 * (first_slot + capacity * SLOT_LENGTH)
    for i in range(capacity):
        slot = first_slot + i * SLOT_LENGTH
        slots.cost[slot], slots.applied_step[slot], slots.heap[slot] = inf, 0, slot
    network.counters.work[0] += 2 * (count + capacity)
    return int(pool)


@routine
def _sift_down(network: Network, first_slot: int, count: int, slot: int) -> None:
    """Replace the first of the `count` elements of a pool's heap by `slot`."""
    heap, cost, index = network.slots.heap, network.slots.cost, 0
    while 2 * index + 1 < count:
        child = 2 * index + 1
        worse = int(heap[first_slot + child * SLOT_LENGTH])
        sibling = int(heap[first_slot + min(child + 1, count - 1) * SLOT_LENGTH])
        if cost[sibling] > cost[worse]:
            child, worse = child + 1, sibling
        if cost[worse] <= cost[slot]:
            break
        heap[first_slot + index * SLOT_LENGTH], index = worse, child
    heap[first_slot + index * SLOT_LENGTH] = slot


@routine
def sort_pool(network: Network, pool: int) -> float:
    """Sort the heap of a complete pool, best first, and return its least cost."""
    heap, first_slot = network.slots.heap, int(network.pools.first_slot[pool])
    for count in range(int(network.pools.capacity[pool]) - 1, 0, -1):
        last = first_slot + count * SLOT_LENGTH
        slot, heap[last] = int(heap[last]), heap[first_slot]
        _sift_down(network, first_slot, count, slot)
    return float(network.slots.cost[int(heap[first_slot])])


@routine
def _replace_worst(network: Network, pool: int, cost: float) -> int:
    """Give the worst slot the new `cost`, tighten the limit of `pool`, and return that slot."""
    pools, slots = network.pools, network.slots
    reals, first_slot = network.reals, int(pools.first_slot[pool])
    slot = int(slots.heap[first_slot])
    slots.cost[slot] = cost
    _sift_down(network, first_slot, int(pools.capacity[pool]), slot)
    worst = slots.cost[int(slots.heap[first_slot])]
    if worst < inf:
        tolerance = reals.absolute_tolerance[0] + reals.relative_tolerance[0] * abs(worst)
        pools.limit[pool] = min(pools.limit[pool], worst - tolerance)
    network.counters.work[0] += 50 + int(pools.width[pool]) // 2
    return slot


@inlined
def _get_row(network: Network, pool: int, slot: int) -> int:
    pools = network.pools
    index = (slot - int(pools.first_slot[pool])) // SLOT_LENGTH
    return int(pools.first_row[pool]) + index * int(pools.width[pool])


@inlined
def _find_axis_offset(network: Network, axis: int, original: int) -> int:
    """Return the offset along `axis` of the state with the index `original`."""
    state = 0
    for i in range(int(network.axes.size[axis])):
        state += network.cells[axis + AXIS_HEADER_LENGTH + i] < original
    return state * int(network.axes.stride[axis])


@inlined
def _is_mixed(network: Network, variable: int) -> int:
    """Return whether some active row may have another state of `variable` than the first row."""
    return int(network.visit_stamps[variable] == network.counters.visit_count[0])


@inlined
def _mark_mixed(network: Network, step: int) -> None:
    stamp, variable = network.counters.visit_count[0], int(network.steps.variable[step])
    if variable:
        network.visit_stamps[variable] = stamp
    for i in range(0 if variable else int(network.pools.width[step])):
        network.visit_stamps[int(network.cells[step + POOL_HEADER_LENGTH + i])] = stamp


@inlined
def _has_mixed_axis(network: Network, step: int) -> int:
    axis = step + STEP_HEADER_LENGTH
    while network.steps.variable[step] and axis < network.steps.stop[step]:
        if _is_mixed(network, int(network.axes.variable[axis])):
            return 1
        axis += AXIS_HEADER_LENGTH + int(network.axes.size[axis])
    return 0


@inlined
def _locate_options(network: Network, step: int, pool: int, row_count: int) -> None:
    """Write each active row to `indices`, and then the offset of its options in a table."""
    steps, axes, indices = network.steps, network.axes, network.indices
    first_slot, axis = int(network.pools.first_slot[pool]), step + STEP_HEADER_LENGTH
    for i in range(row_count):
        slot = int(network.slots.active[first_slot + i * SLOT_LENGTH])
        indices[2 * i] = _get_row(network, pool, slot)
        indices[2 * i + 1] = int(steps.table_offset[step]) if steps.variable[step] else 0
    while steps.variable[step] and axis < steps.stop[step]:
        variable, previous, offset = int(axes.variable[axis]), -1, 0
        column, is_mixed = network.records.column[variable], _is_mixed(network, variable)
        for i in range(row_count if axis != steps.own_axis[step] else 0):
            original = network.rows[indices[2 * i * is_mixed] + column]
            if original != previous:  # Most rows agree on most variables.
                previous, offset = original, _find_axis_offset(network, axis, original)
            indices[2 * i + 1] += offset
        axis += AXIS_HEADER_LENGTH + int(axes.size[axis])


@inlined
def _add_table_costs(network: Network, step: int, row: int, size: int) -> None:
    """Add to `buffer` the costs in each table of a dominance step, given the states of `row`."""
    steps, axes, table = network.steps, network.axes, int(network.steps.last_table[step])
    while table != steps.previous[step]:
        offset, axis = int(steps.table_offset[table]), table + STEP_HEADER_LENGTH
        while axis < steps.stop[table]:
            if axis != steps.own_axis[table]:
                original = network.rows[row + network.records.column[int(axes.variable[axis])]]
                offset += _find_axis_offset(network, axis, original)
            axis += AXIS_HEADER_LENGTH + int(axes.size[axis])
        stride = int(axes.stride[int(steps.own_axis[table])])
        for state in range(size):
            network.buffer[state] += network.cells[offset + state * stride]
        network.counters.work[0] += 20 + size
        table = int(steps.previous[table])


@inlined
def _list_options(network: Network, step: int, offset: int, max_excess: float) -> int:
    """Write the cost of each option of `step` to `buffer`, and return their number."""
    buffer, slots, count = network.buffer, network.slots, 0
    if network.steps.variable[step]:
        axis = int(network.steps.own_axis[step])
        count, stride = int(network.axes.size[axis]), int(network.axes.stride[axis])
        for state in range(count):
            buffer[state] = network.cells[offset + state * stride]
        return count
    first_slot = int(network.pools.first_slot[step])
    while count < network.pools.capacity[step]:
        buffer[count] = slots.cost[int(slots.heap[first_slot + count * SLOT_LENGTH])]
        if count and not buffer[count] - buffer[0] < max_excess:
            break
        count += 1
    return count


@inlined
def _apply_option(network: Network, step: int, option: int, row: int) -> None:
    cells, records, rows = network.cells, network.records, network.rows
    variable = int(network.steps.variable[step])
    if variable:
        state = cells[int(network.steps.own_axis[step]) + AXIS_HEADER_LENGTH + option]
        rows[row + records.column[variable]] = int(state)
        return
    slot = int(network.slots.heap[int(network.pools.first_slot[step]) + option * SLOT_LENGTH])
    source = _get_row(network, step, slot)
    for i in range(int(network.pools.width[step])):
        rows[row + records.column[int(cells[step + POOL_HEADER_LENGTH + i])]] = rows[source + i]


@vectorised
def _copy_row(rows: Ints, source: int, target: int, width: int) -> None:
    for column in range(width):
        rows[target + column] = rows[source + column]


@inlined
def _find_best_option(network: Network, option_count: int) -> int:
    """Return the cheapest option in `buffer`, and write the next one's excess after the options."""
    buffer, best, runner_up = network.buffer, 0, inf
    for option in range(1, option_count):
        runner_up = min(runner_up, max(buffer[best], buffer[option]))
        best = option if buffer[option] < buffer[best] else best
    buffer[option_count] = runner_up - buffer[best]
    return best


@inlined
def _is_dominance_step(network: Network, step: int) -> int:
    return int(network.steps.variable[step] > 0 and network.steps.dominant_state[step] >= 0)


@routine
def _apply_step(network: Network, step: int, pool: int, active_count: int) -> int:
    """Give each active row its best option, and add a row for each other that fits.

    Return the new number of active rows. Each has the first row's best option already.
    """
    steps, pools, slots, buffer = network.steps, network.pools, network.slots, network.buffer
    first_slot, width, rows = int(pools.first_slot[pool]), int(pools.width[pool]), network.rows
    column, dominant, original, min_surplus = 0, -1, 0, 0.0
    if _is_dominance_step(network, step):
        column = network.records.column[int(steps.variable[step])]
        dominant, min_surplus = int(steps.dominant_state[step]), steps.min_excess[step]
        original = int(network.cells[int(steps.own_axis[step]) + AXIS_HEADER_LENGTH + dominant])
    row_count = active_count
    _locate_options(network, step, pool, row_count)
    listed_offset, option_count, best, first_best, is_mixed = -1, 0, 0, dominant, False
    for i in range(row_count):
        slot = int(slots.active[first_slot + i * SLOT_LENGTH])
        if slots.applied_step[slot] == step:
            continue  # It has replaced the solution that was here.
        row, cost = network.indices[2 * i], slots.cost[slot]
        if dominant >= 0 and not (
            cost + min_surplus < pools.limit[pool] and rows[row + column] == original
        ):
            continue
        if dominant >= 0 or network.indices[2 * i + 1] != listed_offset:
            listed_offset = network.indices[2 * i + 1]
            max_excess = pools.limit[pool] - network.reals.bound[0]
            option_count = _list_options(network, step, listed_offset, max_excess)
            if dominant >= 0:
                _add_table_costs(network, step, row, option_count)
            best = _find_best_option(network, option_count)
            best = dominant if dominant >= 0 else best
            first_best = best if first_best < 0 else first_best
        if best != first_best:
            _apply_option(network, step, best, row)
            is_mixed = True
        for option in range(option_count if cost + buffer[option_count] < pools.limit[pool] else 0):
            new_cost = cost + (buffer[option] - buffer[best])
            if option != best and new_cost < pools.limit[pool]:
                new_slot, is_mixed = _replace_worst(network, pool, new_cost), True
                if not slots.applied_step[new_slot]:
                    slots.active[first_slot + active_count * SLOT_LENGTH] = new_slot
                    active_count += 1
                slots.applied_step[new_slot], target = step, _get_row(network, pool, new_slot)
                _copy_row(rows, row, target, width)
                _apply_option(network, step, option, target)
    if is_mixed:
        _mark_mixed(network, step)
    network.counters.work[0] += 6 * row_count
    return active_count


@inlined
def _complete_first_row(network: Network, step: int, pool: int) -> None:
    """Give the first row its best option, and store the excess of the next best."""
    _locate_options(network, step, pool, 1)
    max_excess = network.pools.limit[pool] - network.reals.bound[0]
    option_count = _list_options(network, step, network.indices[1], max_excess)
    _apply_option(network, step, _find_best_option(network, option_count), network.indices[0])
    network.steps.min_excess[step] = network.buffer[option_count]
    network.counters.work[0] += 36


@routine
def add_solutions(network: Network) -> None:
    """Add to the current pool the best solutions of a subproblem that has no variable left.

    The best is completed first. Every other row is a copy of it, so most steps change no row.
    """
    records, pools, slots, steps = network.records, network.pools, network.slots, network.steps
    cells, rows, buffer, pool = network.cells, network.rows, network.buffer, records.pool[0]
    first_slot, width, cost = (
        int(pools.first_slot[pool]),
        int(pools.width[pool]),
        network.reals.bound[0],
    )
    if network.reals.is_sum[0] and not width:
        buffer[0], buffer[1] = slots.cost[first_slot], cost
        slots.cost[first_slot] = marginalise_cells(buffer, 0, 1, 2, True)
        return
    if not cost < pools.limit[pool]:
        return
    slot = _replace_worst(network, pool, cost)
    row, step, active_count = _get_row(network, pool, slot), records.last_step[0], 1
    for i in range(width):
        rows[row + i] = records.fixed_state[int(cells[pool + POOL_HEADER_LENGTH + i])]
    slots.active[first_slot], slots.applied_step[slot] = slot, -1
    network.counters.visit_count[0] += 1
    while step:
        if not _is_dominance_step(network, step):
            _complete_first_row(network, step, pool)
        step = int(steps.previous[step])
    step = records.last_step[0] if cost < pools.limit[pool] else 0
    while step:
        if cost + steps.min_excess[step] < pools.limit[pool] or (
            not _is_dominance_step(network, step) and _has_mixed_axis(network, step)
        ):
            active_count = _apply_step(network, step, pool, active_count)
        step = int(steps.previous[step])
    for i in range(active_count):
        slots.applied_step[int(slots.active[first_slot + i * SLOT_LENGTH])] = 0

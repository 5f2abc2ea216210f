"""The cost network that search modifies, and the means to undo its modifications.

Costs are non-negative floats to be added and minimised, whatever the algebra. Every table is dense
over the remaining states of its scope. A variable, a table and an entry (one axis of one table) are
each a record of integers, and are identified by its address. The address 0 ends a list.

Each branch opens a level. Changes to records are logged on a trail, and cells are copied the first
time that a level writes them, so a search node costs time in proportion to what it changes.
"""

from typing import NamedTuple

from valuation.jit.linker import get_view_offset, inlined, routine, vectorised
from valuation.jit.types import FieldViews, Floats, Ints, Longs
from valuation.search.stack_layout import Axes, Frames, Pools, Slots, Steps

RECORD_LENGTH = 8
# The record whose cells are the variables of the current subproblem.
MEMBERS = 0
# The column of a variable that solutions omit: it is minimised or summed out.
HIDDEN = -1

# The queues of pending reductions, most urgent first. Each also indexes `queue_heads`,
# and a record's `marks`, for its link.
RESTRICT, PROJECT, MERGE, SUBSTITUTE = range(4)
ELIMINATE_SMALL, DOMINATE, ELIMINATE, ELIMINATE_LARGE = range(4, 8)
QUEUE_COUNT, QUEUE_END = 8, -1


class _Variables(FieldViews):
    offset: Ints  # Of its cells: the unary cost of each state, then each original index.
    cell_count: Ints
    first_entry: Ints
    degree: Ints
    size: Ints  # 0 once it is eliminated, or fixed to `fixed_state`.
    column: Ints  # Its index in a solution.
    fixed_state: Ints


class _Tables(FieldViews):
    offset: Ints
    cell_count: Ints
    first_entry: Ints
    arity: Ints  # 0 once it is deleted.


class _Entries(FieldViews):
    variable: Ints
    table: Ints
    stride: Ints
    outer_entry: Ints  # Links the entries of a table, by increasing stride.
    next_entry: Ints  # Links those of a variable.
    back_link: Ints  # The address of the field that points to this entry.
    shift_offset: Ints  # Of its states in `Network.shifts`.


class _Subproblem(FieldViews):
    """The fields of the record `MEMBERS`."""

    member_offset: Ints
    member_count: Ints
    cell_top: Ints
    level_start: Ints
    last_step: Ints
    pool: Ints
    path_length: Ints
    record_top: Ints


class Records(_Variables, _Tables, _Entries, _Subproblem):
    """Everything that backtracking restores."""


class _VariableMarks(FieldViews):
    restrict_link: Ints
    axis: Ints  # For operations on scopes.


class _TableMarks(FieldViews):
    cause: Ints  # The variable whose restriction changed it.
    project_link: Ints
    merge_link: Ints
    substitute_link: Ints
    shift_link: Ints  # Links the tables that may have shifts.
    is_shifted: Ints


class _EntryMarks(FieldViews):
    sweep_flags: Ints


class Marks(_VariableMarks, _TableMarks, _EntryMarks):
    """A record's link in each queue. The named fields reuse those of queues that it is never in."""


class Counters(FieldViews):
    """Integers that are never undone."""

    trail_top: Longs
    level_stamp: Longs
    visit_count: Longs
    work: Longs  # In clique cells, as in `cost_model`.
    conflict_variable: Longs
    sweep_count: Longs
    root_pool: Longs
    is_diving: Longs
    is_first_node: Longs
    node_count: Longs
    last_restricted: Longs
    is_first_branch: Longs
    first_shifted: Longs


class Reals(FieldViews):
    """Costs and settings."""

    bound: Floats  # Every configuration costs this, plus its cells.
    limit: Floats  # One that costs this much or more is pruned.
    root_bound: Floats
    base_cost: Floats  # The sum of each table's least entry, which all other costs omit.
    base_magnitude: Floats  # The sum of the magnitudes of those entries.
    cost_range: Floats  # The sum of their differences to each table's greatest finite entry.
    quantum: Floats  # Integer costs are divided into multiples of this,
    exact_range: Floats  # whose sums are exact below this. It is 0 for other costs.
    cell_capacity: Floats
    trail_capacity: Floats
    record_capacity: Floats
    scratch_capacity: Floats
    shift_capacity: Floats
    absolute_tolerance: Floats  # Solutions tie within the sum of these two.
    relative_tolerance: Floats
    cell_tolerance: Floats  # Two cells are equal within this.
    max_clique_cells: Floats  # For eliminating a variable.
    max_cluster_cells: Floats  # For a table that is extended to a clique.
    max_sweeps: Floats
    max_sweep_work: Floats
    min_sweep_gain: Floats  # The fraction of the gap that two sweeps must close.
    known_bound: Floats  # No solution costs less.
    dominance_margin: Floats  # No solution that is sought costs this much more than the best.
    is_sum: Floats  # Hidden variables are summed, and not minimised.
    splits_components: Floats
    max_averaged_cells: Floats  # A sweep averages no larger table with another.
    shift_top: Floats  # The offset of the next entry's shifts.


class Scores(FieldViews):
    """By variable. They guide branching, and are never undone."""

    conflict_weight: Floats
    regret: Floats  # The cost of its second-best state.
    preferred_state: Floats
    decoded_state: Floats
    priority: Floats
    cause: Floats  # The variable that last forbade one of its states.
    velocity: Floats  # The offset of the cells that sum what sweeps add to its tables, or 0.


class Network(NamedTuple):
    records: Records
    stamps: Longs  # By field: the level that last logged it.
    visit_stamps: Longs  # By variable and table: the traversal that last visited it.
    marks: Marks
    scores: Scores
    trail: Ints  # Pairs of a field's address and its previous value.
    cells: Floats  # A stack, which the next six fields also view.
    frames: Frames
    steps: Steps
    axes: Axes
    pools: Pools
    slots: Slots
    rows: Ints  # The states of solutions.
    queue_heads: Longs
    counters: Counters
    reals: Reals
    shifts: Floats
    # Scratch buffers.
    sums: Floats
    indices: Ints
    buffer: Floats
    neighbours: Ints


@routine
def write_address(network: Network, address: int, value: int) -> None:
    """Set a field of a record, and log its previous value once for each level."""
    counters = network.counters
    if network.stamps[address] != counters.level_stamp[0]:
        network.stamps[address], top = counters.level_stamp[0], counters.trail_top[0]
        network.trail[top], network.trail[top + 1] = address, network.records.buffer[address]
        counters.trail_top[0] = top + 2
    network.records.buffer[address] = value


@inlined
def get_address(network: Network, field: Ints, record: int) -> int:
    return record + int(get_view_offset(network.records.buffer, field))


@inlined
def write_field(network: Network, field: Ints, record: int, value: int) -> None:
    write_address(network, get_address(network, field, record), value)


@routine
def undo_changes(network: Network, trail_top: int) -> None:
    """Restore the records to what they were when the trail had the length `trail_top`."""
    top = network.counters.trail_top[0]
    while top > trail_top:
        top -= 2
        network.records.buffer[network.trail[top]] = network.trail[top + 1]
    network.counters.trail_top[0] = top
    network.counters.level_stamp[0] += 1


@routine
def allocate_cells(network: Network, count: int) -> int:
    records = network.records
    offset = records.cell_top[0]
    write_field(network, records.cell_top, 0, offset + count)
    return int(offset)


@inlined
def has_capacity(network: Network, count: int) -> int:
    """Return whether `count` new cells leave the capacity to copy those of the earlier levels."""
    records = network.records
    return int(
        records.cell_top[0] + count + records.level_start[0] <= network.reals.cell_capacity[0]
    )


@routine
def reserve_cells(network: Network, record: int, count: int) -> int:
    """Return the offset at which this level may write `count` cells of `record`, without a copy."""
    records = network.records
    if records.offset[record] < records.level_start[0]:
        write_field(network, records.offset, record, allocate_cells(network, count))
    return int(records.offset[record])


@vectorised
def copy_cells(source: Floats, start: int, target: Floats, offset: int, count: int) -> None:
    for i in range(count):
        target[offset + i] = source[start + i]


@routine
def copy_on_write(network: Network, record: int) -> int:
    """Return the offset of the cells of `record`, after copying them if they are read-only."""
    source, count = network.records.offset[record], network.records.cell_count[record]
    target = reserve_cells(network, record, count)
    if target != source:
        copy_cells(network.cells, source, network.cells, target, count)
    return int(target)


@inlined
def enqueue_record(network: Network, record: int, queue: int) -> None:
    if not network.marks.buffer[record + queue]:
        network.marks.buffer[record + queue] = network.queue_heads[queue]
        network.queue_heads[queue] = record


@inlined
def assign_shifts(network: Network, entry: int, size: int) -> None:
    network.records.shift_offset[entry] = int(network.reals.shift_top[0])
    network.reals.shift_top[0] += size


@routine
def link_entry(network: Network, entry: int, variable: int) -> None:
    """Make `entry` an axis of `variable`."""
    records = network.records
    following = records.first_entry[variable]
    if following:
        write_field(
            network, records.back_link, following, get_address(network, records.next_entry, entry)
        )
    write_field(network, records.next_entry, entry, following)
    write_field(
        network, records.back_link, entry, get_address(network, records.first_entry, variable)
    )
    write_field(network, records.variable, entry, variable)
    write_field(network, records.first_entry, variable, entry)
    write_field(network, records.degree, variable, records.degree[variable] + 1)


@routine
def unlink_entry(network: Network, entry: int) -> None:
    """Remove `entry` from the list of its variable, which may now be cheap to eliminate."""
    records = network.records
    variable, following = records.variable[entry], records.next_entry[entry]
    if following:
        write_field(network, records.back_link, following, records.back_link[entry])
    write_address(network, records.back_link[entry], following)
    write_field(network, records.variable, entry, 0)
    write_field(network, records.degree, variable, records.degree[variable] - 1)
    enqueue_record(network, variable, ELIMINATE_SMALL)
    enqueue_record(network, variable, DOMINATE)

"""Choosing a branch, and applying decisions to a `Network`."""

from math import inf, log

from valuation.jit.linker import inlined, routine
from valuation.search.network import (
    HIDDEN,
    RESTRICT,
    Network,
    allocate_cells,
    copy_on_write,
    enqueue_record,
    write_field,
)
from valuation.search.stack_layout import (
    DECISION_LENGTH,
    EXCLUDE,
    FRAME_LENGTH,
    INCLUDE,
    INCLUDE_IF_POSSIBLE,
    Decisions,
)
from valuation.search.table_operations import compute_min_marginal

# With more states than this, a branch bisects the domain instead of assigning one state.
MAX_ASSIGNED_DOMAIN_SIZE = 6
# A variable whose second-best state would close the whole gap scores this much less.
_REGRET_WEIGHT = 5.0
# A conflict adds to the weights of this many variables, along the chain of their causes.
_MAX_CAUSE_COUNT = 8


@routine
def apply_decision(network: Network, decisions: Decisions, decision: int, kind: int) -> None:
    cells, variable = network.cells, int(decisions.variable[decision])
    low, high = decisions.low_state[decision], decisions.high_state[decision]
    size = network.records.size[variable]
    offset = copy_on_write(network, variable)
    included_count = 0
    for i in range(offset + size, offset + 2 * size):
        included_count += low <= cells[i] <= high
    for i in range(offset, offset + size if included_count or kind != INCLUDE_IF_POSSIBLE else 0):
        if (low <= cells[i + size] <= high) == (kind == EXCLUDE):
            cells[i] = inf
    enqueue_record(network, variable, RESTRICT)


@routine
def open_level(network: Network, variable: int, low: float, high: float) -> int:
    """Start a level, and return its frame."""
    records, frames = network.records, network.frames
    trail_top = network.counters.trail_top[0]
    network.counters.level_stamp[0] += 1
    frame = allocate_cells(network, FRAME_LENGTH)
    frames.variable[frame], frames.trail_top[frame] = variable, trail_top
    frames.low_state[frame], frames.high_state[frame] = low, high
    frames.bound[frame] = network.reals.bound[0]
    write_field(network, records.level_start, 0, frame + FRAME_LENGTH)
    return int(frame)


@routine
def compute_sum_allowance(network: Network) -> float:
    """Return the most by which summing the hidden members can cost less than their best states."""
    records, allowance = network.records, 0.0
    start = records.member_offset[0]
    for i in range(start, start + records.member_count[0] if network.reals.is_sum[0] else 0):
        variable = int(network.cells[i])
        if records.column[variable] == HIDDEN and records.size[variable]:
            allowance += log(records.size[variable])
    return allowance


@routine
def take_branch(network: Network, path: Decisions, frame: int, kind: int) -> None:
    """Apply the decision of `frame` or its negation. Outside components, append it to `path`."""
    records = network.records
    for i in range(DECISION_LENGTH):  # A negation may overwrite the frame, whose level has ended.
        path.buffer[records.path_length[0] + i] = network.cells[frame + i]
    decision = records.path_length[0]
    path.kind[decision], network.counters.is_first_branch[0] = kind, kind == INCLUDE
    if records.pool[0] == network.counters.root_pool[0]:
        if network.reals.is_sum[0]:
            path.bound[decision] -= compute_sum_allowance(network)
        write_field(network, records.path_length, 0, decision + DECISION_LENGTH)
    apply_decision(network, path, decision, kind)


@inlined
def choose_variable(network: Network, is_summing: int) -> int:
    """Return the member to branch on.

    That is the variable of the last conflict, or else an undecided one with many tables and
    conflicts for its size. Hidden variables come last, and a sum follows the priorities alone.
    """
    records, scores, reals = network.records, network.scores, network.reals
    start, best, best_score = records.member_offset[0], 0, -inf
    gap = reals.limit[0] - reals.bound[0]
    for i in range(start, start + records.member_count[0]):
        variable = int(network.cells[i])
        score = (records.degree[variable] + scores.conflict_weight[variable]) / records.size[
            variable
        ]
        if gap < inf:
            score /= 1 + _REGRET_WEIGHT * min(scores.regret[variable] / gap, 1.0)
        if is_summing:
            score = scores.priority[variable]
        elif variable == network.counters.conflict_variable[0]:
            score = 1e300
        if records.column[variable] == HIDDEN:
            score = -1 / (1 + score)
        if score > best_score:
            best, best_score = variable, score
    return best


@routine
def branch_on_variable(network: Network, path: Decisions, variable: int) -> None:
    """Try the preferred or the cheapest state first or, in a large domain, its half."""
    records, cells, buffer = network.records, network.cells, network.buffer
    size = records.size[variable]
    offset = records.offset[variable]
    entry = records.first_entry[variable]
    for state in range(size):
        is_preferred = cells[offset + size + state] == network.scores.preferred_state[variable]
        buffer[state] = -1e300 if is_preferred else cells[offset + state]
    while entry:
        compute_min_marginal(network, entry, size)
        for state in range(size):
            buffer[state] += buffer[size + state]
        table, stride = records.table[entry], records.stride[entry]
        # Without costs, the state that leaves the most cells feasible is the best guess.
        for i in range(0 if network.reals.cost_range[0] else records.cell_count[table]):
            if cells[records.offset[table] + i] == inf:
                buffer[i // stride % size] += 1 / records.cell_count[table]
        entry = records.next_entry[entry]
    low = 0
    for state in range(size):
        low = state if buffer[state] < buffer[low] else low
    high = low
    if size > MAX_ASSIGNED_DOMAIN_SIZE and not network.counters.is_diving[0]:
        # Neighbouring indices often mean similar states, so the range is halved, and not the count.
        middle, count = (cells[offset + size] + cells[offset + 2 * size - 1]) / 2, 0
        for state in range(size):
            count += cells[offset + size + state] <= middle
        low, high = (0, count - 1) if low < count else (count, size - 1)
    frame = open_level(network, variable, cells[offset + size + low], cells[offset + size + high])
    take_branch(network, path, frame, INCLUDE)


@inlined
def take_first_member(network: Network) -> int:
    """Return the first member that is active and not hidden, or 0, in constant amortised time."""
    records = network.records
    while records.member_count[0]:
        variable = int(network.cells[records.member_offset[0]])
        if records.size[variable]:
            return variable if records.column[variable] != HIDDEN else 0
        write_field(network, records.member_offset, 0, records.member_offset[0] + 1)
        write_field(network, records.member_count, 0, records.member_count[0] - 1)
    return 0


@inlined
def record_conflict(network: Network, branch_variable: int) -> None:
    """Add to the weights of `branch_variable` and of the causes of the conflict."""
    scores, variable = network.scores, network.counters.last_restricted[0]
    if network.counters.is_first_branch[0]:
        network.counters.conflict_variable[0] = branch_variable
    scores.conflict_weight[branch_variable] += 1
    for _ in range(_MAX_CAUSE_COUNT):
        scores.conflict_weight[variable] += 1
        variable = int(scores.cause[variable])

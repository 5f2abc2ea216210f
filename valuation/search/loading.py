"""Converting factors to a `Network`, and what remains of a network back to factors."""

import operator
from math import inf

import attrs
import numpy as np
from numpy.typing import NDArray

from valuation.algebra.probing import Operator
from valuation.algebra.semiring import Algebra
from valuation.engine.arithmetic import Arithmetic
from valuation.engine.tables.factors import Factors
from valuation.jit.kernel import Kernel
from valuation.jit.types import Bytes, Floats, Ints, Longs
from valuation.search.network import (
    HIDDEN,
    MERGE,
    PROJECT,
    RECORD_LENGTH,
    RESTRICT,
    Network,
    Records,
    assign_shifts,
    enqueue_record,
    link_entry,
)
from valuation.search.table_operations import get_least
from valuation.structure.flat_scopes import FlatScopes
from valuation.utils.arrays import compute_prefix_sums, concatenate_ranges

_COSTS = Algebra("costs", operator.add, min, 0.0, inf, operator.sub, selective=True)


def replace_costs(factors: Factors, costs: NDArray[np.float64], *, is_integral: bool) -> Factors:
    """Return `factors` with `costs` as their cells, to be added and minimised."""
    arithmetic = Arithmetic(
        _COSTS, _COSTS, costs.dtype, is_selective=True, is_integral=is_integral,
        operator=Operator.SUM, compiled=factors.arithmetic.compiled,
    )  # fmt: skip
    return attrs.evolve(factors, arithmetic=arithmetic, cells=costs)


def get_cost_sign(arithmetic: Arithmetic) -> int:
    """Return the factor that converts cells to costs. The cells of a sum are log weights."""
    return -arithmetic.sign or -1


@Kernel
def load_factors(
    network: Network,
    variable_count: int,
    sizes: Longs,
    is_hidden: Bytes,
    factor_count: int,
    scope_start: Longs,
    scope_variables: Ints,
    stride: Longs,
    offset: Longs,
    factor_cells: Floats,
    cost_sign: float,
) -> int:
    """Fill a zeroed `network`. Each table's least cost goes to `base_cost`, and not to the bound.

    The records are the variables in order, and then each table followed by its entries.
    """
    records, cells, indices, reals = network.records, network.cells, network.indices, network.reals
    axes = network.neighbours
    top, table = 1 + 2 * variable_count, RECORD_LENGTH * (1 + variable_count)
    records.member_offset[0], records.member_count[0] = 1 + variable_count, variable_count
    for index in range(variable_count):
        variable, size = RECORD_LENGTH * (1 + index), sizes[index]
        cells[1 + index] = cells[1 + variable_count + index] = variable
        records.offset[variable], records.cell_count[variable] = top, 2 * size
        records.size[variable] = size if size > 1 else 0
        records.column[variable] = HIDDEN if is_hidden[index] else 0
        for state in range(size):
            cells[top + state], cells[top + size + state] = 0.0, state
        top += 2 * size
        enqueue_record(network, variable, RESTRICT)
    for factor in range(factor_count):
        count, arity, variable, indices[0] = 1, 0, 0, 0
        for axis in range(scope_start[factor + 1] - 1, scope_start[factor] - 1, -1):
            axes[arity], size = axis, sizes[scope_variables[axis]]
            if size > sizes[scope_variables[axes[0]]]:  # Loops are fastest on a long inner axis.
                axes[0], axes[arity] = axis, axes[0]
            arity += size > 1
        row_length, row_stride = 1, 0  # `indices` lists the rows, along the inner axis.
        for j in range(arity):
            size = sizes[scope_variables[axes[j]]]
            if j:
                for i in range(count * (size - 1)):
                    indices[count + i] = indices[i] + stride[axes[j]]
                count *= size
            else:
                variable = RECORD_LENGTH * (1 + scope_variables[axes[0]])
                row_length, row_stride = size, stride[axes[0]]
        minimum, maximum = inf, 0.0
        for row in range(count):
            source, target, least = offset[factor] + indices[row], top + row * row_length, inf
            for i in range(row_length):
                cost = cells[target + i] = cost_sign * factor_cells[source + i * row_stride]
                least = get_least(least, cost)
            minimum = get_least(minimum, least)
        count *= row_length
        if minimum == inf:
            return 0
        for i in range(top, top + count):
            cost = cells[i] = cells[i] - minimum
            maximum = -get_least(-maximum, -cost if cost < inf else 0.0)
        reals.base_cost[0] += minimum
        reals.base_magnitude[0] += abs(minimum)
        reals.cost_range[0] += maximum
        if arity < 2:
            for state in range(count * arity):
                cells[records.offset[variable] + state] += cells[top + state]
            continue
        records.offset[table] = top
        records.cell_count[table] = count
        records.arity[table] = arity
        enqueue_record(network, table, PROJECT)
        enqueue_record(network, table, MERGE)
        top, entry, count = top + count, table + RECORD_LENGTH, 1
        records.first_entry[table] = entry
        for j in range(arity):
            size = sizes[scope_variables[axes[j]]]
            records.table[entry], records.stride[entry] = table, count
            records.outer_entry[entry] = entry + RECORD_LENGTH
            link_entry(network, entry, RECORD_LENGTH * (1 + scope_variables[axes[j]]))
            assign_shifts(network, entry, size)
            entry, count = entry + RECORD_LENGTH, count * size
        table, records.outer_entry[entry - RECORD_LENGTH] = entry, 0
    records.cell_top[0], records.record_top[0] = top, table
    return 1


def list_entries(records: Records, variable_count: int) -> NDArray[np.int64]:
    """Return each entry of a remaining table, grouped by table."""
    entries = np.arange(RECORD_LENGTH * (1 + variable_count), len(records.buffer), RECORD_LENGTH)
    # Only an entry has a back link, and it has no variable once it is unlinked.
    entries = entries[(records.back_link[entries] > 0) & (records.variable[entries] > 0)]
    return np.take(entries, np.argsort(records.table[entries], kind="stable"))


def export_factors(
    network: Network, records: Records, variables: NDArray[np.int64], arithmetic: Arithmetic
) -> Factors:
    """Return the root `records` as factors, without `base_cost`. Removed variables have size 1."""
    entries = list_entries(records, len(variables))
    sizes = records.size[variables]
    active = np.flatnonzero(sizes)
    tables, arities = np.unique(records.table[entries], return_counts=True)
    scopes = FlatScopes(
        np.maximum(sizes, 1).astype(np.int64),
        compute_prefix_sums(np.concatenate([arities, np.ones_like(active), [0]])),
        np.append(records.variable[entries] // RECORD_LENGTH - 1, active).astype(np.int32),
    )
    starts = records.offset[np.append(tables, variables[active])]
    counts = np.append(records.cell_count[tables], sizes[active])
    costs = np.append(
        network.cells[concatenate_ranges(starts, counts)], network.reals.root_bound[0]
    )
    stride = np.append(records.stride[entries], np.ones_like(active)).astype(np.int64)
    arithmetic = attrs.evolve(
        arithmetic, max_magnitude=float(abs(costs[costs < inf]).max(initial=0))
    )
    return Factors(
        arithmetic, scopes, stride, compute_prefix_sums(counts), get_cost_sign(arithmetic) * costs
    )

"""Sizing the buffers of a search within the memory budget, and allocating them."""

from functools import cached_property

import attrs
import numpy as np
from numpy.typing import NDArray

from valuation.engine.tables.factors import Factors
from valuation.planning.options import Options
from valuation.search import solution_pool
from valuation.search.clusters import MAX_ADDED_AXIS_SIZE
from valuation.search.network import (
    QUEUE_COUNT,
    QUEUE_END,
    RECORD_LENGTH,
    Counters,
    Marks,
    Network,
    Reals,
    Records,
    Scores,
)
from valuation.search.stack_layout import DECISION_LENGTH, Axes, Frames, Pools, Slots, Steps
from valuation.utils.arena import allocate_arrays
from valuation.utils.arrays import choose_state_dtype

# The cells for the levels of a search: this many, and this multiple of the model's. A short search
# gets fewer, since so small a workspace is reused without page faults.
_SHORT_SEARCH_CELLS, _LONG_SEARCH_CELLS, _CELL_CAPACITY_MULTIPLIER = 1 << 21, 1 << 25, 16
# Measuring the free memory takes as long as a short search, which uses little of its workspace.
_MAX_UNMEASURED_CELLS = 5_000_000
_MAX_CELL_CAPACITY = (1 << 30) - 1  # `Network.rows` has two int32 for each cell.
_BUDGET_BYTES_PER_CELL = 40  # Several workspaces fit in the budget.
_MIN_SCRATCH_CAPACITY = 1 << 16
_CAPACITY_GROWTH_FACTOR = 4


@attrs.frozen
class Dimensions:
    """The sizes of the buffers for one problem."""

    variable_count: int
    table_count: int  # Of those with several variables.
    record_count: int
    state_count: int
    max_domain_size: int
    scope_state_count: int  # Summed over the variables of every scope.
    scratch_capacity: int
    loaded_cell_count: int
    cell_capacity: int

    @classmethod
    def from_factors(
        cls, factors: Factors, solution_count: int, options: Options, is_long: bool
    ) -> Dimensions | None:
        """Return dimensions to find `solution_count` solutions, or None if they cannot fit."""
        scopes, sizes = factors.scopes, factors.sizes
        cell_counts, state_count = scopes.count_cells(), int(sizes.sum())
        loaded_count = int(cell_counts.sum()) + 2 * (len(sizes) + state_count) + 1
        pool_count = solution_pool.count_pool_cells(len(sizes), solution_count)
        capacity = (
            (_LONG_SEARCH_CELLS if is_long else _SHORT_SEARCH_CELLS)
            + _CELL_CAPACITY_MULTIPLIER * loaded_count
            + 8 * pool_count
        )
        capacity = min(capacity, _MAX_CELL_CAPACITY)
        is_small = options.memory is None and capacity <= _MAX_UNMEASURED_CELLS
        if not (is_small or options.fits_in_memory(_BUDGET_BYTES_PER_CELL * capacity)):
            capacity = options.memory_budget // _BUDGET_BYTES_PER_CELL
        spare_count = len(scopes)  # Entries for `extend_tables`.
        dimensions = cls(
            variable_count=len(sizes),
            table_count=int(np.count_nonzero(np.diff(scopes.start) > 1)),
            record_count=1 + len(sizes) + len(scopes) + len(scopes.scope_variables) + spare_count,
            state_count=state_count,
            max_domain_size=int(sizes.max()),
            scope_state_count=int(sizes[scopes.scope_variables].sum())
            + state_count
            + spare_count * min(int(sizes.max()), MAX_ADDED_AXIS_SIZE),
            scratch_capacity=int(
                max(
                    cell_counts.max(initial=1),
                    sizes.max(),
                    solution_count,
                    min(_MIN_SCRATCH_CAPACITY, capacity // 16),
                )
            ),
            loaded_cell_count=loaded_count,
            cell_capacity=max(capacity, 4 * (loaded_count + pool_count) + 256),
        )
        return dimensions if is_small or options.fits_in_memory(2 * dimensions.byte_count) else None

    def grow_capacity(self, options: Options) -> Dimensions | None:
        """Return dimensions with more cells, or None if those cannot fit."""
        max_capacity = min(options.memory_budget // _BUDGET_BYTES_PER_CELL, _MAX_CELL_CAPACITY)
        capacity = min(_CAPACITY_GROWTH_FACTOR * self.cell_capacity, max_capacity)
        return attrs.evolve(self, cell_capacity=capacity) if capacity > self.cell_capacity else None

    @cached_property
    def state_dtype(self) -> np.dtype:
        return choose_state_dtype(np.array([self.max_domain_size]))

    @property
    def trail_capacity(self) -> int:
        """The length at which search pauses. One node may log every field twice more."""
        return self.cell_capacity // 2

    @property
    def byte_count(self) -> int:
        field_bytes, scratch_bytes = 4 + 8 + 4 + 4 + 16, 2 * (4 + 8)
        return (
            8 * (self.cell_capacity + self.scope_state_count + DECISION_LENGTH * self.state_count)
            + 4 * self.trail_capacity
            + field_bytes * RECORD_LENGTH * self.record_count
            + scratch_bytes * self.scratch_capacity
        )

    def allocate_network(self) -> tuple[Network, NDArray[np.float64]]:
        """Return an empty network, and the buffer for its path."""
        field_count = RECORD_LENGTH * self.record_count
        *zeroed, sums, indices, buffer, neighbours, path, trail, cells = allocate_arrays(
            (np.int32, field_count), (np.int64, field_count), (np.int32, field_count),
            (np.float64, RECORD_LENGTH * (1 + self.variable_count)),
            (np.int64, Counters.count_fields()), (np.float64, Reals.count_fields()),
            (np.float64, self.scope_state_count), (np.float64, 2 * self.scratch_capacity + 2),
            (np.int32, 2 * self.scratch_capacity),
            (np.float64, 2 * self.scratch_capacity + self.scope_state_count),
            (np.int32, 2 * self.record_count),
            (np.float64, DECISION_LENGTH * (2 * self.state_count + 2)),
            (np.int32, self.trail_capacity + 4 * field_count), (np.float64, self.cell_capacity),
        )  # fmt: skip
        for array in zeroed:
            array.fill(0)
        records, stamps, marks, scores, counters, reals, shifts = zeroed
        # No variable or table uses the last field of its record, so that stamp is free.
        network = Network(
            records=Records(records), stamps=stamps, visit_stamps=stamps[RECORD_LENGTH - 1 :],
            marks=Marks(marks), scores=Scores(scores), trail=trail, cells=cells,
            frames=Frames(cells), steps=Steps(cells), axes=Axes(cells), pools=Pools(cells),
            slots=Slots(cells), rows=cells.view(np.int32),
            queue_heads=np.full(QUEUE_COUNT, QUEUE_END), counters=Counters(counters),
            reals=Reals(reals), shifts=shifts, sums=sums, indices=indices, buffer=buffer,
            neighbours=neighbours,
        )  # fmt: skip
        return network, path

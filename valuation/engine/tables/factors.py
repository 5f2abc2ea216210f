"""Factors as strided views of one flat array of cells, or as relations that index it."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cache, reduce

import attrs
import numpy as np
from numpy.typing import ArrayLike, NDArray

from valuation.algebra.semiring import Operation, find_ufunc
from valuation.cost_model import INTERPRETED_SECONDS_PER_EVALUATED_ENTRY
from valuation.engine.arithmetic import Arithmetic
from valuation.engine.operations import UNIT, combine
from valuation.jit.kernel import Kernel
from valuation.jit.types import Cells, Ints, Longs
from valuation.structure.flat_scopes import FlatScopes
from valuation.type_aliases import CellArray, StateArray
from valuation.utils.arrays import compute_prefix_sums, concatenate_ranges
lazy from valuation.engine.sparse.relation import Relation

# A class evaluates its annotations, which would resolve a lazy import. An alias defers that.
type _Relations = Mapping[int, Relation]

# The scope entries and states that one call of the evaluation kernel reads.
EVALUATION_CHUNK_ENTRIES = 2_000_000
# Reordering factors moves their cells too, if the mean table is no larger than this.
_MAX_MOVED_CELLS_PER_FACTOR = 64


@attrs.frozen(eq=False)
class Factors:
    """Factor f reads `cells[offset[f] + sum(stride * state)]`, over its entries of `scopes`.

    A factor that `relations` maps is sparse: it reads `cells[offset[f] + cell]` at each row of its
    relation, and is zero elsewhere. Its strides are 0.
    """

    arithmetic: Arithmetic
    scopes: FlatScopes
    stride: NDArray[np.int64]
    offset: NDArray[np.int64]
    cells: CellArray
    origin: NDArray[np.int64] | None = None  # Each cell's index as lowered, if cells have moved.
    relations: _Relations = frozendict()

    @property
    def sizes(self) -> NDArray[np.int64]:
        return self.scopes.sizes

    def drop_variables(self, variables: NDArray[np.integer]) -> Factors:
        """Condition `variables` on state 0: remove them from every scope, and give them size 1."""
        sizes = self.sizes.copy()
        sizes[variables] = 1
        is_retained = (sizes > 1)[self.scopes.scope_variables]
        scopes = attrs.evolve(self.scopes.filter_entries(is_retained), sizes=sizes)
        return attrs.evolve(self, scopes=scopes, stride=self.stride[is_retained])

    def compute_conditioned_offsets(
        self, variables: NDArray[np.integer], states: ArrayLike
    ) -> NDArray[np.int64]:
        """Return the offsets that make `drop_variables(variables)` condition on `states`."""
        configuration = np.zeros(len(self.sizes), np.int64)
        configuration[variables] = states
        displacements = self.stride * configuration[self.scopes.scope_variables]
        return np.asarray(self.offset + self.scopes.sum_per_scope(displacements))

    def add_unary_factors(
        self,
        variables: Sequence[int] | NDArray[np.integer],
        tables: Sequence[CellArray] | None = None,
    ) -> Factors:
        """Return a copy with a factor on each of `variables`: from `tables`, or else the unit."""
        if not len(variables):
            return self
        count, arithmetic = len(variables), self.arithmetic
        scopes = FlatScopes(self.sizes, np.arange(count + 1), np.asarray(variables, np.int32))
        if tables is None:
            cells = arithmetic.make_cells(arithmetic.encoded_algebra.unit)
            stride, offset = 0, np.zeros(count, np.int64)
        else:
            cells, stride = np.concatenate(tables), 1
            offset = compute_prefix_sums(self.sizes[scopes.scope_variables])[:-1]
        return self.append_factors(scopes, np.full(count, stride), len(self.cells) + offset, cells)

    def get_scope(self, factor: int) -> NDArray[np.int32]:
        return self.scopes.scope_variables[
            self.scopes.start[factor] : self.scopes.start[factor + 1]
        ]

    def append_factors(
        self,
        scopes: FlatScopes,
        stride: ArrayLike,
        offset: ArrayLike,
        cells: CellArray | None = None,
    ) -> Factors:
        """Return a copy with more factors and `cells`, on the variables of `scopes.sizes`."""
        return attrs.evolve(
            self,
            scopes=concatenate_scopes(self.scopes, scopes),
            stride=np.concatenate([self.stride, np.asarray(stride, np.int64)]),
            offset=np.concatenate([self.offset, np.asarray(offset, np.int64)]),
            cells=self.cells if cells is None else np.concatenate([self.cells, cells]),
        )

    def _compute_spans(self) -> NDArray[np.int64]:
        """Return the number of cells from each factor's first cell to its last."""
        extents = self.stride * (self.sizes - 1).take(self.scopes.scope_variables)
        spans = np.asarray(1 + self.scopes.sum_per_scope(extents))
        for factor, relation in self.relations.items():
            spans[factor] = relation.cell_count or 1
        return spans

    def reorder_factors(
        self, order: NDArray[np.integer], entries: NDArray[np.integer], scopes: FlatScopes
    ) -> Factors:
        """Return the factors in `order`. `scopes` and `entries` are from `select_scopes(order)`."""
        offset, spans = self.offset.take(order), self._compute_spans().take(order)
        cells, origin = self.cells, self.origin
        # The spans exceed the cells if factors share a table, which moving would duplicate.
        if spans.sum() <= len(cells) <= _MAX_MOVED_CELLS_PER_FACTOR * len(order):
            offset, moved = compute_prefix_sums(spans)[:-1], concatenate_ranges(offset, spans)
            cells, origin = cells.take(moved), self.find_origins(moved)
        return Factors(self.arithmetic, scopes, self.stride.take(entries), offset, cells, origin)

    def find_origins(self, indices: NDArray[np.int64]) -> NDArray[np.int64]:
        """Return the index as lowered of each of the cells `indices`."""
        return indices if self.origin is None else self.origin.take(indices, mode="clip")

    def reduce_tables(self, operation: Operation) -> CellArray:
        """Reduce each factor's cells, from its first to its last, with `operation`."""
        stops = self.offset + self._compute_spans()
        if self.arithmetic.is_scalar and (ufunc := find_ufunc(operation)) and len(stops):
            # `reduceat` takes no index past the end, so each last cell is reduced apart.
            boundaries = np.column_stack([self.offset, stops - 1]).ravel()
            prefixes = ufunc.reduceat(self.cells, boundaries)[::2]
            last_cells = self.cells[stops - 1]
            return np.where(stops - 1 > self.offset, ufunc(prefixes, last_cells), last_cells)
        reduce_range = cache(lambda start, stop: reduce(operation, self.cells[start:stop].tolist()))
        values = map(reduce_range, self.offset.tolist(), stops.tolist(), strict=True)
        return self.arithmetic.make_cells(*values)

    def locate_entries(self, states: StateArray) -> NDArray[np.int64]:
        """Return each factor's cell index at one configuration, or at each row of `states`.

        The index is -1 where a sparse factor has no row. A relation that is not stored defines a
        hidden variable, and is assumed to hold.
        """
        displacements = self.stride * states.take(self.scopes.scope_variables, -1)
        prefix_sums = np.zeros((*displacements.shape[:-1], displacements.shape[-1] + 1), np.int64)
        np.cumsum(displacements, -1, out=prefix_sums[..., 1:])
        indices = self.offset + np.diff(prefix_sums.take(self.scopes.start, -1))
        groups = defaultdict(list)
        for factor, relation in self.relations.items():
            if relation.is_stored:
                groups[relation].append(factor)
        for relation, members in groups.items():
            cells = relation.find_cells(states[..., np.array(list(map(self.get_scope, members)))])
            indices[..., members] = np.where(cells < 0, -1, indices[..., members] + cells)
        return indices

    def evaluate_configurations(self, states: StateArray) -> CellArray:
        """Return the value of each row of `states`."""
        values, scopes = np.empty(len(states), self.cells.dtype), self.scopes
        entry_count, variable_count = len(scopes.scope_variables), states.shape[1]
        chunk_size = max(1, EVALUATION_CHUNK_ENTRIES // (entry_count + variable_count + 1))
        for start in range(0, len(states), chunk_size):
            chunk = states[start : start + chunk_size]
            if self.relations:
                values[start : start + chunk_size] = self.combine_cells(self.locate_entries(chunk))
                continue
            seconds = INTERPRETED_SECONDS_PER_EVALUATED_ENTRY * len(chunk) * entry_count
            _evaluate_rows(
                self.cells, len(scopes), scopes.start, scopes.scope_variables, self.stride,
                self.offset, np.ascontiguousarray(chunk.T, np.int32).ravel(), len(chunk),
                np.empty(len(chunk), np.int64), values[start:],
                seconds=0, binding=self.arithmetic.bind_operations(seconds),
            )  # fmt: skip
        return values

    def combine_cells(self, indices: NDArray[np.int64]) -> CellArray:
        """Return the combination of the cells in each row of `indices`, where -1 is the zero."""
        arithmetic, count = self.arithmetic, indices.shape[1]
        sizes, variables = np.full(count, len(self.cells)), np.arange(count, dtype=np.int32)
        scopes = FlatScopes(sizes, np.arange(count + 1), variables)
        unary = Factors(arithmetic, scopes, np.ones(count, int), np.zeros(count, int), self.cells)
        values = unary.evaluate_configurations(np.maximum(indices, 0))
        values[(indices < 0).any(axis=1)] = arithmetic.make_cells(arithmetic.encoded_algebra.zero)
        return values


def concatenate_scopes(first: FlatScopes, second: FlatScopes) -> FlatScopes:
    """Return the scopes of both, on the variables of `second`."""
    start = np.concatenate([first.start, first.start[-1] + second.start[1:]])
    variables = np.concatenate([first.scope_variables, second.scope_variables])
    return FlatScopes(second.sizes, start, variables)


@Kernel
def _evaluate_rows(
    cells: Cells,
    factor_count: int,
    scope_start: Longs,
    scope_variables: Ints,
    stride: Longs,
    offset: Longs,
    states: Ints,
    row_count: int,
    indices: Longs,
    values: Cells,
) -> int:
    """`states` is ordered by variable, since a loop over the rows is faster than over a scope."""
    for row in range(row_count):
        values[row] = UNIT
    for factor in range(factor_count):
        for row in range(row_count):
            indices[row] = offset[factor]
        for entry in range(scope_start[factor], scope_start[factor + 1]):
            start, step = scope_variables[entry] * row_count, stride[entry]
            for row in range(row_count):
                indices[row] += step * states[start + row]
        for row in range(row_count):
            values[row] = combine(values[row], cells[indices[row]])
    return 0

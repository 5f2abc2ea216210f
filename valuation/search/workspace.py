"""The buffers of one thread's search, and the calls of its kernel."""

import math
from functools import cache
from typing import NamedTuple

import attrs
import numpy as np
from numpy.typing import NDArray

from valuation import cost_model
from valuation.algebra.floats import UNIT_ROUNDOFF
from valuation.engine.arithmetic import Arithmetic
from valuation.engine.statistics import add_counts
from valuation.engine.tables.factors import Factors
from valuation.jit.kernel import Binding
from valuation.search import depth_first
from valuation.search.components import CACHE_ELEMENT_LENGTH, create_cache
from valuation.search.depth_first import search_nodes
from valuation.search.dimensions import Dimensions
from valuation.search.loading import export_factors, get_cost_sign, load_factors
from valuation.search.network import (
    HIDDEN,
    RECORD_LENGTH,
    Records,
)
from valuation.search.shifts import MIN_DEFERRED_CELLS
from valuation.search.stack_layout import (
    DECISION_DTYPE,
    DECISION_LENGTH,
    FRAME_LENGTH,
    INCLUDE_IF_POSSIBLE,
    SLOT_LENGTH,
    Decisions,
    Path,
)
from valuation.type_aliases import StateArray
from valuation.utils import progress

_MIN_LARGE_CELL_COUNT = 30_000
_NO_ROWS = np.zeros(0)
_MAX_ROOT_WORK = 2e8  # The sweeps at the root cannot pause.
# Sweeps continue while two of them close this fraction of the gap: at the root, and at a node.
_MIN_ROOT_GAIN, _MIN_NODE_GAIN, _MAX_NODE_SWEEPS = 0.003, 0.25, 20


def build_fixing_path(variables: NDArray[np.integer], states: NDArray[np.float64]) -> Path:
    """Return decisions that give each of the records `variables` its state, if that remains."""
    path = np.zeros(len(variables), DECISION_DTYPE)
    path["variable"], path["kind"] = variables, INCLUDE_IF_POSSIBLE
    path["low_state"] = path["high_state"] = states
    return path


@cache
def _get_binding(compiled: bool | None) -> Binding:
    return Binding({}, compiled=compiled)


class Outcome(NamedTuple):
    """The result of searching one subproblem."""

    status: int
    costs: NDArray[np.float64]
    states: StateArray  # A row for each cost, and a column for each variable not hidden.
    path: Path  # The decisions that lead to the node where the search paused.
    work: int


class _Call(NamedTuple):
    """The arguments of `search_nodes` that describe one subproblem."""

    mode: int
    limit: float
    path_length: int = 0
    capacity: int = 0


class Root(NamedTuple):
    """The state of a workspace between two searches."""

    dimensions: Dimensions
    compiled: bool | None
    records: NDArray[np.int32]
    cells: NDArray[np.float64]
    reals: NDArray[np.float64]
    scores: NDArray[np.float64]
    sweep_work: float
    cache_index_mask: int


class Workspace:
    """A network, whose root can be reduced and whose subproblems can then be searched.

    A copy or a pickle has the same root and its own buffers.
    """

    is_compiled = False  # As of the latest call.
    _call: _Call

    def __init__(self, dimensions: Dimensions, compiled: bool | None) -> None:
        self.dimensions, self._compiled = dimensions, compiled
        self._binding, self.sweep_work = _get_binding(compiled), 0.0
        self._variables = RECORD_LENGTH * np.arange(1, 1 + dimensions.variable_count)
        self.network, path = dimensions.allocate_network()
        self._decisions, self._path = Decisions(path), path.view(DECISION_DTYPE)
        self.reals, self.root_records = self.network.reals, self.network.records
        self.cache = create_cache()

    def get_root_view(self) -> Root:
        """Return the root without copying it, so it is valid until this workspace is next used."""
        return Root(
            self.dimensions, self._compiled, self.root_records.buffer,
            self.network.cells[: self.root_records.cell_top[0]], self.reals.buffer,
            self.network.scores.buffer, self.sweep_work, self.cache.index_mask,
        )  # fmt: skip

    __getstate__ = get_root_view

    def __setstate__(self, root: Root) -> None:
        Workspace.__init__(self, root.dimensions, root.compiled)
        network = self.network
        network.records.buffer[:], network.cells[: len(root.cells)] = root.records, root.cells
        network.reals.buffer[:], network.scores.buffer[:] = root.reals, root.scores
        self.root_records, self.sweep_work = Records(root.records), root.sweep_work
        self._store_capacities()
        self.resize_cache(root.cache_index_mask + 1, salt=1)

    def get_scores(self, field: NDArray[np.float64]) -> NDArray[np.float64]:
        """Return a field of `network.scores` by the index of a variable, and not its address."""
        return field[RECORD_LENGTH::RECORD_LENGTH]

    @property
    def conflict_weights(self) -> NDArray[np.float64]:
        return self.get_scores(self.network.scores.conflict_weight)

    @property
    def preferred_states(self) -> NDArray[np.float64]:
        return self.get_scores(self.network.scores.preferred_state)

    @classmethod
    def from_root(cls, root: Root, dimensions: Dimensions) -> Workspace:
        """Return a workspace with `dimensions`, or with those of `root` where they are larger."""
        dimensions = Dimensions(
            *map(max, attrs.astuple(dimensions), attrs.astuple(root.dimensions), strict=True)
        )
        workspace = cls.__new__(cls)
        workspace.__setstate__(root._replace(dimensions=dimensions))
        return workspace

    def save_root(self) -> Root:
        root = self.get_root_view()
        return root._replace(
            cells=root.cells.copy(), reals=root.reals.copy(), scores=root.scores.copy()
        )

    def _store_capacities(self) -> None:
        reals, dimensions = self.reals, self.dimensions
        # Frames, lists of members and empty pools are allocated without a check of their own.
        reals.cell_capacity[0] = dimensions.cell_capacity - 4 * dimensions.variable_count - 64
        reals.trail_capacity[0] = dimensions.trail_capacity
        reals.record_capacity[0] = len(self.network.records.buffer)
        reals.scratch_capacity[0] = dimensions.scratch_capacity
        reals.shift_capacity[0] = dimensions.scope_state_count

    def load_factors(self, factors: Factors, is_hidden: NDArray[np.bool_]) -> None:
        """Make `factors` the root. Hidden variables are summed unless the algebra is selective."""
        scopes, reals, dimensions = factors.scopes, self.reals, self.dimensions
        seconds = cost_model.estimate_loading_seconds(
            dimensions.record_count, dimensions.loaded_cell_count
        )
        is_feasible = load_factors(
            self.network, len(scopes.sizes), scopes.sizes, is_hidden.view(np.uint8), len(scopes),
            scopes.start, scopes.scope_variables, factors.stride, factors.offset, factors.cells,
            get_cost_sign(factors.arithmetic), binding=self._binding,
            seconds=seconds,
        )  # fmt: skip
        search_nodes.get_compiled_entry(self._binding, seconds)
        self.preferred_states[:] = -1
        reals.root_bound[0] = 0 if is_feasible else math.inf
        reals.is_sum[0] = not factors.arithmetic.is_selective
        self._store_capacities()
        reals.known_bound[0], reals.quantum[0] = -math.inf, 1
        reals.max_averaged_cells[0] = MIN_DEFERRED_CELLS - 1 if self.has_large_tables else math.inf
        if factors.arithmetic.is_integral:
            quantum = min(2.0 ** math.frexp(reals.cost_range[0])[1] * 4 * UNIT_ROUNDOFF, 1)
            reals.quantum[0], reals.exact_range[0] = quantum, quantum / UNIT_ROUNDOFF
            reals.absolute_tolerance[0] = 1 - quantum
        else:
            # Half of the error that `Rounding` allows: one half for ties, and one for dropped axes.
            table_count = max(len(scopes), 1)
            relative = reals.relative_tolerance[0] = (
                2 * (table_count + dimensions.state_count) * UNIT_ROUNDOFF
            )
            magnitude = reals.base_magnitude[0] + factors.arithmetic.is_log_scale
            reals.absolute_tolerance[0] = relative * magnitude
            reals.cell_tolerance[0] = relative * magnitude / dimensions.record_count

    def compute_tolerance(self, cost: float) -> float:
        """Return the difference from `cost` within which another cost ties with it."""
        return float(
            self.reals.absolute_tolerance[0] + self.reals.relative_tolerance[0] * abs(cost)
        )

    def compute_rounding_margin(self) -> float | None:
        """Return the margin for bounds that round integer costs, or None if none suffices."""
        if not self.reals.exact_range[0]:
            return 0.0  # The tolerance for ties covers them.
        error = 8 * UNIT_ROUNDOFF * self.dimensions.record_count * self.reals.cost_range[0]
        return 0.5 if error < 0.25 else None

    def set_preferred_states(self, states: StateArray) -> None:
        """Make branches try `states` first, which has one for each variable that is not hidden."""
        self.preferred_states[self.root_records.column[self._variables] != HIDDEN] = states

    @property
    def has_costs(self) -> bool:
        """False if all feasible configurations cost the same."""
        return bool(self.reals.cost_range[0])

    @property
    def has_large_tables(self) -> bool:
        """True if restricting domains costs so much that a dive takes many sweeps' work."""
        dimensions = self.dimensions
        min_cells = max(MIN_DEFERRED_CELLS * dimensions.table_count, _MIN_LARGE_CELL_COUNT)
        return self.has_costs and dimensions.loaded_cell_count >= min_cells

    @property
    def call_work(self) -> float:
        """The work of a call of `search_subproblem`, outside the kernel."""
        return 5e4 + 5 * self.dimensions.variable_count

    def _call_kernel(
        self,
        call: _Call,
        work_target: int = 0,
        work_limit: int = 0,
        rows: NDArray[np.float64] = _NO_ROWS,
    ) -> int:
        counters = self.network.counters
        counters.node_count[0] = 0
        status = search_nodes(
            self.network, self.cache, self._decisions, rows, call.mode,
            self.dimensions.variable_count, call.path_length, call.capacity, call.limit,
            work_target + 1, work_limit + 1, seconds=0, binding=self._binding,
        )  # fmt: skip
        self.is_compiled = search_nodes.get_compiled_entry(self._binding, 0) is not None
        add_counts(search_nodes=counters.node_count.item(0))
        return status

    def _set_sweep_limits(self, count: int, min_gain: float, work_budget: float) -> None:
        """Sweeps cannot raise the bound if every cost is 0 or infinite."""
        self.reals.max_sweeps[0] = count if self.has_costs else 0
        self.reals.min_sweep_gain[0], self.reals.max_sweep_work[0] = min_gain, work_budget

    def reduce_root(
        self, limit: float, sweep_count: int, work_budget: float = math.inf
    ) -> tuple[float, float]:
        """Reduce the root for solutions below `limit`. Return a bound on them, and the work."""
        counters = self.network.counters
        # Here `is_diving` requests the decoded states, which replace a dive on large tables.
        counters.work[0], counters.is_diving[0] = 0, self.has_large_tables
        self.reals.dominance_margin[0] = math.inf  # Later rounds may use this root.
        self._set_sweep_limits(sweep_count, _MIN_ROOT_GAIN, min(work_budget, _MAX_ROOT_WORK))
        self._call_kernel(_Call(depth_first.REDUCE_ROOT, limit))
        self.root_records = Records(self.network.records.buffer.copy())
        if counters.sweep_count[0]:
            self.sweep_work = 2 * counters.work.item(0) / counters.sweep_count.item(0)
        return float(self.reals.bound[0]), counters.work.item(0) + self.call_work

    def list_root_variables(self) -> NDArray[np.int64]:
        """Return the record of each variable that remains at the root, and is not hidden."""
        records, variables = self.root_records, self._variables
        return variables.compress(
            (records.size[variables] > 0) & (records.column[variables] != HIDDEN)
        )

    def export_root(self, arithmetic: Arithmetic) -> Factors:
        return export_factors(self.network, self.root_records, self._variables, arithmetic)

    def complete_configurations(
        self, costs: NDArray[np.float64], states: StateArray, capacity: int, limit: float
    ) -> Outcome:
        """Return the best solutions below `limit` that extend configurations of `export_root`."""
        counters = self.network.counters
        counters.work[0] = counters.root_pool[0] = 0
        rows = np.concatenate([costs[:, None], states], axis=1, dtype=np.float64).reshape(-1)
        status = self._call_kernel(
            _Call(depth_first.COMPLETE, limit, len(costs), capacity), rows=rows
        )
        return self._read_outcome(status, 0)

    def estimate_progress(self) -> float:
        """Return the fraction of a paused sum that is done, if sibling branches are equally large.

        Each level is found from the next, through the trail's entry for `level_start`.
        """
        trail = self.network.trail[: self.network.counters.trail_top[0]].reshape(-1, 2)
        starts = [
            *trail[trail[:, 0] == Records.indices["level_start"], 1][1:],
            self.network.records.level_start[0],
        ]
        is_branch = self.network.frames.variable[np.array(starts) - FRAME_LENGTH] > 0
        # A branch opens each component. If no level of a branch follows it, its first has ended.
        has_first_ended = ~is_branch[1:-1] & ~is_branch[2:]
        return float(
            2.0
            ** -is_branch[: 2 + has_first_ended.argmax() if has_first_ended.any() else None].sum()
        )

    def resize_cache(self, element_count: int, salt: int) -> None:
        """Give the cache at least `element_count` elements. Under the same salt, keep its sums."""
        cache, mask = self.cache, (1 << (element_count - 1).bit_length()) - 1
        if mask != cache.index_mask:
            old = cache.elements.reshape(-1, CACHE_ELEMENT_LENGTH)
            elements, old = np.full((mask + 1, CACHE_ELEMENT_LENGTH), -1.0), old[old[:, 0] >= 0]
            elements[old[:, 0].astype(np.int64) & mask] = old
            cache = cache._replace(index_mask=mask, elements=elements.ravel())
        self.cache = cache._replace(salt=salt)

    def start_subproblem(
        self, path: Path, capacity: int, limit: float, *, is_diving: bool = False
    ) -> None:
        """Prepare to search for the `capacity` best solutions below `limit` that follow `path`."""
        counters = self.network.counters
        self._path[: len(path)] = path
        counters.is_diving[0], counters.root_pool[0] = is_diving, 0
        self._call = _Call(depth_first.START, limit, len(path), capacity)
        self._set_sweep_limits(0 if is_diving else _MAX_NODE_SWEEPS, _MIN_NODE_GAIN, math.inf)
        if self.reals.is_sum[0] and self.cache.salt:  # A worker's history must not matter.
            self.cache = self.cache._replace(salt=self.cache.salt + 1)

    def run_subproblem(self, work_target: float, work_limit: float) -> Outcome:
        """Search for `work_target` or, inside a component, until its end or `work_limit`."""
        records, counters = self.network.records, self.network.counters
        counters.work[0] = work = 0
        while True:
            chunk = (
                cost_model.COMPILED_SEARCH_CHUNK_WORK
                if self.is_compiled
                else cost_model.INTERPRETED_SEARCH_CHUNK_WORK
            )
            status = self._call_kernel(
                self._call, int(min(work + chunk, work_target)), int(min(work + chunk, work_limit))
            )
            self._call, work = self._call._replace(mode=depth_first.RESUME), counters.work.item(0)
            if counters.is_diving[0]:  # A dive has no conflict, so its time is linear.
                work_target, work_limit = max(work_target, 1.5 * work), max(work_limit, 1.5 * work)
            is_in_component = records.pool[0] != counters.root_pool[0]
            if status != depth_first.PAUSED or work > (
                work_limit if is_in_component else work_target
            ):
                return self._read_outcome(status, self._call.path_length)
            progress.check_deadline()

    def _read_outcome(self, status: int, path_length: int) -> Outcome:
        records, counters = self.network.records, self.network.counters
        work, pool = counters.work.item(0), counters.root_pool[0]
        if not pool:
            return Outcome(
                status, _NO_ROWS, np.empty((0, 0), np.int32), self._path[:path_length].copy(), work
            )
        pools = self.network.pools
        width, capacity, first_slot, rows = (
            int(field[pool])
            for field in (pools.width, pools.capacity, pools.first_slot, pools.first_row)
        )
        costs = self.network.slots.cost[first_slot::SLOT_LENGTH][:capacity]
        is_used = costs < math.inf
        states = self.network.rows[rows : rows + capacity * width].reshape(capacity, width)[is_used]
        path = self._path[: records.path_length[0] // DECISION_LENGTH].copy()
        states = states.astype(self.dimensions.state_dtype)
        return Outcome(status, costs[is_used], states, path, work)

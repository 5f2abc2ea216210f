"""Run ordering heuristics within a work budget proportional to the cost of the best order.

Work is counted in operations, never in seconds, so a model always gets the same order.
"""

import threading
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import count
from math import inf

import attrs
import numpy as np
from numpy.typing import NDArray

from valuation import cost_model
from valuation.jit.kernel import UNBOUND
from valuation.structure.flat_scopes import FlatScopes
from valuation.structure.ordering import min_fill
from valuation.utils import progress
from valuation.utils.arena import allocate_arrays, allocate_fields

_MAX_BIT_MATRIX_VARIABLES = 4096
_MAX_VARIABLE_WEIGHT = 1024.0
# The search ends when this many trials, and two thirds of the others, bring no improvement.
_MAX_STALLED_TRIALS = 60
_BREADTH_FIRST_TRIAL_INTERVAL = 13
# A trial that may stop early continues to this multiple, so that it answers later questions too.
_TRIAL_LIMIT_MULTIPLIER = 3
# Later trials are not expected to improve on the first by more than this ratio of cells.
_MAX_FIRST_TRIAL_RATIO = 1e9


@attrs.frozen(eq=False)
class EliminationOrder:
    """Variables, first eliminated first. The costs omit those that Graham's rules eliminate."""

    variables: NDArray[np.int32]
    cells: float = 0.0
    width: int = 0


@attrs.frozen(kw_only=True)
class _Heuristic:
    """The parameters of the score of `min_fill.Trial`."""

    mean_coefficient: float = 0.0
    size_coefficient: float = 1e-3
    noise: float = 0.0
    is_breadth_first: bool = False


# Sorted by how often each gave the best tree on the corpus of real models.
_INITIAL_HEURISTICS = (
    _Heuristic(mean_coefficient=1.0),
    _Heuristic(),
    _Heuristic(is_breadth_first=True),
    _Heuristic(mean_coefficient=1e6, size_coefficient=1.0),
)
_RANDOMISED_HEURISTICS = (
    _Heuristic(mean_coefficient=1.0, noise=0.3),
    _Heuristic(noise=0.3),
    _Heuristic(mean_coefficient=0.1, noise=0.5),
    _Heuristic(mean_coefficient=1.0, noise=1.0),
)


def _choose_heuristic(trial_index: int) -> _Heuristic:
    if trial_index < len(_INITIAL_HEURISTICS):
        return _INITIAL_HEURISTICS[trial_index]
    if trial_index % _BREADTH_FIRST_TRIAL_INTERVAL == 0:
        return _Heuristic(is_breadth_first=True, noise=1.0)
    return _RANDOMISED_HEURISTICS[trial_index % len(_RANDOMISED_HEURISTICS)]


class OrderSearch:
    """A cached sequence of greedy trials, which a larger work budget extends."""

    def __init__(self, scopes: FlatScopes, retained_variables: Sequence[int] = ()) -> None:
        self._scopes, self._retained = scopes, np.array(retained_variables, np.int32)
        variable_count, scope_count = len(scopes.sizes), len(scopes)
        entry_count = len(scopes.scope_variables)
        is_excluded = np.zeros(variable_count, np.uint8)
        is_excluded[self._retained] = 1
        order, by_variable, by_scope = allocate_arrays(
            (np.int32, variable_count), (np.int32, 2 * variable_count), (np.int32, 2 * scope_count)
        )
        by_variable[:] = by_scope[:] = 0
        incidence = min_fill.Incidence(*by_variable.reshape(2, -1), *by_scope.reshape(2, -1))
        prefix_length = min_fill.eliminate_simplicial_variables(
            scope_count, scopes.start, scopes.scope_variables, variable_count, is_excluded,
            incidence, order,
            seconds=cost_model.GRAHAM_SECONDS_PER_ENTRY * (variable_count + entry_count),
        )  # fmt: skip
        self._core: _CoreGraph | None = None
        # After each trial: the total work, and the best order so far.
        self._history = [(0.0, EliminationOrder(order[:prefix_length]))]
        self._exceeded_cells = -1.0  # The first trial has more cells, unless it is in the history.
        self._lock = threading.Lock()
        if prefix_length + len(retained_variables) < variable_count:
            free_variables = np.flatnonzero(is_excluded == 0)
            self._core = _CoreGraph(scopes, order[:prefix_length], free_variables, self._retained)
            self._history.clear()

    def find_best_order(self, work_budget: float) -> EliminationOrder:
        """Return the best order found within about `work_budget` clique cells of work."""
        for trial_count in count(1):
            with self._lock:
                if trial_count > len(self._history):
                    self._extend_history()
            work, order = self._history[trial_count - 1]
            excess_count = trial_count - _MAX_STALLED_TRIALS
            is_stalled = excess_count > 0 and order is self._history[excess_count // 3][1]
            work_limit = min(work_budget, cost_model.MAX_ORDERING_WORK_FRACTION * order.cells)
            if is_stalled or work * (1 + 1 / trial_count) >= work_limit:
                break
        return order

    def has_order_within(self, max_cells: float, work_budget: float) -> bool:
        """Return whether `work_budget` finds an order of at most `max_cells` clique cells.

        The first trial stops early, since wide cliques take the most time. A small budget allows
        no other.
        """
        entry_count = len(self._scopes.scope_variables)
        has_more_trials = work_budget > cost_model.estimate_first_trials_work(entry_count)
        max_first_cells = max_cells * (_MAX_FIRST_TRIAL_RATIO if has_more_trials else 1)
        with self._lock:
            if not self._history and self._exceeded_cells < max_first_cells:
                self._exceeded_cells = _TRIAL_LIMIT_MULTIPLIER * max_first_cells
                self._extend_history(self._exceeded_cells)
        if not self._history or self._history[0][1].cells > max_first_cells:
            return False
        return not has_more_trials or self.find_best_order(work_budget).cells <= max_cells

    def generate_alternative_orders(self, order_count: int) -> Iterator[EliminationOrder]:
        """Yield greedy orders of any cost: one with few, large cliques may be cheaper to slice."""
        if self._core is None:
            return
        for seed in range(order_count):
            heuristic = _RANDOMISED_HEURISTICS[seed % len(_RANDOMISED_HEURISTICS)]
            with self._lock:
                order = self._core.run_trial(heuristic, seed, max_cells=inf)
            assert order
            yield order

    def _extend_history(self, max_cells: float = inf) -> None:
        core, index = self._core, len(self._history)
        assert core is not None
        work, best = self._history[-1] if index else (0.0, EliminationOrder(self._retained, inf))
        order = core.run_trial(_choose_heuristic(index), index, min(best.cells, max_cells))
        if not (order or index):
            return
        if order and order.cells < best.cells:
            best = order
        work += cost_model.estimate_ordering_trial_work(core.graph.counters.operation_count.item())
        simplicial_count = int(core.graph.counters.simplicial_count[0])
        expects_more_trials = 2 * work < cost_model.MAX_ORDERING_WORK_FRACTION * best.cells
        if index == 0 and expects_more_trials and 0.1 < simplicial_count / core.free_count < 1:
            # Every trial begins with the variables that need no fill-in, so later ones skip them.
            prefix, rest = np.split(best.variables, [len(core.prefix) + simplicial_count])
            cells = float(core.simplicial_cells[0])
            self._core = _CoreGraph(self._scopes, prefix, np.sort(rest), self._retained, cells)
        self._history.append((work, best))


class _CoreGraph:
    """The graph that remains after `prefix`, renumbered from 0 with the retained variables last."""

    graph: min_fill.Graph  # As the latest trial left it.

    def __init__(
        self,
        scopes: FlatScopes,
        prefix: NDArray[np.int32],
        free_variables: NDArray[np.signedinteger],
        retained_variables: NDArray[np.int32],
        prefix_cells: float = 0.0,
    ) -> None:
        self.prefix, self._prefix_cells, self.free_count = prefix, prefix_cells, len(free_variables)
        self._variables = np.concatenate([free_variables, retained_variables]).astype(np.int32)
        new_index = np.full(len(scopes.sizes), -1, np.int32)
        new_index[self._variables] = np.arange(len(self._variables))
        scopes = scopes.filter_entries(new_index[scopes.scope_variables] >= 0)
        sizes = scopes.sizes[self._variables]
        self._scopes = FlatScopes(sizes, scopes.start, new_index[scopes.scope_variables])
        self._arc_capacity = 8192 + 3 * int((np.diff(scopes.start) ** 2).sum())
        # The graph's arena and `next_arc`, before any elimination.
        self._snapshot: tuple[NDArray[np.uint8], NDArray[np.int32]] | None = None

    @cached_property
    def _incidence(self) -> tuple[NDArray[np.int64], NDArray[np.int32]]:
        start, entries = self._scopes.compute_incidence()
        return start, self._scopes.get_scope_indices()[entries]

    def _compute_scale_and_bias(
        self, heuristic: _Heuristic, seed: int
    ) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        size, scopes = len(self._variables), self._scopes
        bias = np.zeros(size)
        if heuristic.is_breadth_first:
            queue, root = np.empty(size, np.int32), seed * 7919 % size if heuristic.noise else 0
            min_fill.rank_breadth_first(
                size, *self._incidence, scopes.start, scopes.scope_variables, queue, bias, root,
                seconds=cost_model.BREADTH_FIRST_SECONDS_PER_ENTRY * len(scopes.scope_variables),
            )  # fmt: skip
            return np.zeros(size), bias
        if heuristic.noise:
            return 1 + heuristic.noise * generate_noise(size, seed), bias
        return np.ones(size), bias

    def _run_kernel(self, trial: min_fill.Trial, free_count: int) -> int:
        scopes, kernel = self._scopes, min_fill.eliminate_variables
        seconds = cost_model.MIN_FILL_SECONDS_PER_ENTRY * len(scopes.scope_variables)
        while True:
            progress.check_deadline()
            chunk = cost_model.COMPILED_ORDERING_CHUNK
            if kernel.get_compiled_entry(UNBOUND, seconds) is None:
                chunk = cost_model.INTERPRETED_ORDERING_CHUNK
            status = kernel(
                self.graph, trial, len(scopes), scopes.start, scopes.scope_variables, free_count,
                self.graph.counters.operation_count[0] + chunk, seconds=0,
            )  # fmt: skip
            if status != min_fill.PAUSED:
                return status
            seconds = cost_model.MIN_FILL_SECONDS_PER_CHUNK

    def _allocate_graph(self) -> min_fill.Graph:
        """Return a graph without edges. Its mutable arrays, apart from the arcs, share an arena."""
        size, capacity = len(self._variables), self._arc_capacity
        hash_mask = 0 if size <= _MAX_BIT_MATRIX_VARIABLES else (1 << capacity.bit_length()) - 1
        requests = {
            "edges": (np.int64, hash_mask + 1 if hash_mask else size * size // 32 + 1),
            "first_arc": (np.int32, size),
            "degree": (np.int32, size),
            "is_eliminated": (np.uint8, size),
            "neighbour_weight": (np.float64, size),
            "fill": (np.float64, size),
            "neighbour_log_size": (np.float64, size),
            "stale_variables": (np.int32, size + 1),
            "is_stale": (np.uint8, size),
            "counters": (np.int64, len(min_fill.Counters._fields)),
        }
        (fields,) = allocate_fields(requests)
        counters = fields.pop("counters")
        next_arc, arc_target = np.empty((2, capacity), np.int32)
        graph = min_fill.Graph(
            variable_count=size,
            arc_capacity=capacity,
            hash_mask=hash_mask,
            next_arc=next_arc,
            arc_target=arc_target,
            # Weights are integers, so the fill-in is exact.
            weight=np.minimum(self._scopes.sizes, _MAX_VARIABLE_WEIGHT),
            log_size=np.log2(self._scopes.sizes),
            counters=min_fill.Counters._make(counters.reshape(-1, 1)),
            **fields,
        )
        graph.edges.base[:], graph.first_arc[:] = 0, -1
        return graph

    def _reset_graph(self, trial: min_fill.Trial) -> bool:
        """Restore or build the 2-section. Return False if it exceeds the arc capacity."""
        if self._snapshot:
            arena, next_arc = self._snapshot
            self.graph.edges.base[:], self.graph.next_arc[: len(next_arc)] = arena, next_arc
            operation_count = len(arena) // cost_model.COPIED_BYTES_PER_OPERATION
            self.graph.counters.operation_count[0] = operation_count
            return True
        graph = self.graph = self._allocate_graph()
        if self._run_kernel(trial, free_count=0) == min_fill.CAPACITY_EXCEEDED:
            return False
        arc_count = graph.counters.arc_count[0]
        self._snapshot = graph.edges.base.copy(), graph.next_arc[:arc_count].copy()
        return True

    def run_trial(
        self, heuristic: _Heuristic, seed: int, max_cells: float
    ) -> EliminationOrder | None:
        """Return a greedy order that begins with `prefix`, or None if it exceeds `max_cells`."""
        size = len(self._variables)
        scale, bias = self._compute_scale_and_bias(heuristic, seed)
        while True:
            heap, heap_index, neighbours, order = np.full((4, size + 1), -1, np.int32)
            cells, self.simplicial_cells = np.array([[self._prefix_cells], [0.0]])
            trial = min_fill.Trial(
                mean_coefficient=heuristic.mean_coefficient,
                size_coefficient=heuristic.size_coefficient,
                max_cells=max_cells, scale=scale, bias=bias, score=np.empty(size),
                heap=heap, heap_index=heap_index, neighbours=neighbours, order=order,
                cells=cells, simplicial_cells=self.simplicial_cells,
            )  # fmt: skip
            if self._reset_graph(trial):
                status = self._run_kernel(trial, self.free_count)
                if status != min_fill.CAPACITY_EXCEEDED:
                    break
            self._arc_capacity, self._snapshot = 4 * self._arc_capacity, None
        if status == min_fill.COST_LIMIT_EXCEEDED:
            return None
        variables = np.concatenate([self.prefix, self._variables[order[: self.free_count]]])
        return EliminationOrder(variables, float(cells[0]), int(self.graph.counters.width[0]))


def generate_noise(size: int, seed: int) -> NDArray[np.float64]:
    """Return SplitMix-style noise in [0, 1), which is the same in every version of numpy."""
    bits = np.arange(seed * size, (seed + 1) * size, dtype=np.uint64) * 0x9E3779B97F4A7C15
    bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9
    return np.asarray((bits >> 11) / 2.0**53)


def find_elimination_order(scopes: Sequence[Sequence[int]], sizes: Sequence[int]) -> list[int]:
    """Return a heuristic elimination order of the variables 0..n-1, first eliminated first."""
    search = OrderSearch(FlatScopes.from_sequences(scopes, sizes))
    return list(search.find_best_order(cost_model.HYPERGRAPH_ORDERING_WORK).variables.tolist())

"""Searching below one reduced root, as a sequence of depth-first searches.

A search that pauses leaves open nodes, which are restored from their paths, the deepest first. So
there are only a few for each level, and they can be divided among workers.
"""

import copy
import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple, cast

import attrs
import numpy as np
from numpy.typing import NDArray

from valuation.planning.options import Options
from valuation.search.best_solutions import Solutions
from valuation.search.depth_first import FINISHED, OUT_OF_MEMORY, PAUSED
from valuation.search.neighbourhoods import Neighbourhoods
from valuation.search.stack_layout import DECISION_DTYPE, EXCLUDE, INCLUDE, Path
from valuation.search.workspace import Outcome, Root, Workspace, build_fixing_path
from valuation.type_aliases import StateArray
from valuation.utils import progress

# Given the bytes of a task, yields `function(explorer, index)` for each index below a count.
type TaskMapper = Callable[
    [int, Callable[[Explorer, int], ShareResult], Explorer, int], Iterator[ShareResult]
]

ROOT_PATH = np.zeros(0, DECISION_DTYPE)
# A search of the open nodes reports its solutions at least this often, and after this much work.
_STEP_COUNT, _MAX_STEP_WORK = 4, 1e8
_FIRST_RESTART_WORK, _RESTART_GROWTH_FACTOR, _CONFLICT_DECAY_FACTOR = 3e5, 1.2, 0.7
# A guessed limit first lies at this fraction of the gap. The fraction grows if nothing is below it.
_FIRST_GUESS_FRACTION, _GUESS_GROWTH_FACTOR = 0.25, 2
# A gap of more than this multiple of the bound suggests a penalty that the optimum avoids.
_MAX_GUESSED_GAP_RATIO = 16
_MAX_FREE_COUNT = 48  # The variables that stay free near the best solution.
_FIRST_NEIGHBOURHOOD_SIZE, _MIN_NEIGHBOURHOOD_SIZE = 16, 4
# A neighbourhood gets this multiple of the work of a sweep. The next is larger if that sufficed.
_NEIGHBOURHOOD_WORK_MULTIPLIER, _NEIGHBOURHOOD_GROWTH_FACTOR = 6, 1.15
_SEEDS_PER_TASK = 1 << 32


class OpenNode(NamedTuple):
    """The first `depth` decisions of `path`, with the last one of `last_kind`."""

    depth: int
    bound: float
    last_kind: int
    path: Path


class Share(NamedTuple):
    """The work of each of `task_count` parallel tasks."""

    task_count: int
    neighbourhood_work: float
    node_work: float
    component_work: float


class ShareResult(NamedTuple):
    explorer: Explorer  # Without its workspace.
    conflict_weights: NDArray[np.float64]
    splits_components: bool


def _list_remainder(node: OpenNode, path: Path) -> list[OpenNode]:
    """Return the unvisited sibling of each decision of `path` below `node`, and then its end."""
    bound, kind, remainder = node.bound, node.last_kind, []
    decisions = path[["kind", "bound"]][node.depth :].tolist()
    for depth, (kind, decision_bound) in enumerate(decisions, 1 + node.depth):
        bound = max(bound, decision_bound)
        if kind == INCLUDE:
            remainder.append(OpenNode(depth, bound, EXCLUDE, path))
    return [*remainder, OpenNode(len(path), bound, int(kind), path)]


@attrs.define
class Explorer:
    """The state of a search. It can be forked for workers, and then joined in a fixed order.

    Attributes:
        optimum: The least cost of any solution, if an earlier round has proved it.
        open_nodes: By depth. Together they cover every solution that is still to be found.
        proved_bound: Every solution below it has been found, whatever the open nodes' bounds.
        is_stuck: A node can be neither searched nor divided within the memory budget.
    """

    workspace: Workspace
    solutions: Solutions
    optimum: float | None
    open_nodes: list[OpenNode] = attrs.Factory(list)
    root_bound: float = -math.inf
    proved_bound: float = -math.inf
    work: float = 0
    is_stuck: bool = False
    _restart_work: float = _FIRST_RESTART_WORK
    _seed: int = 0
    _neighbourhood_size: float = _FIRST_NEIGHBOURHOOD_SIZE
    _guess_fraction: float = _FIRST_GUESS_FRACTION

    @property
    def bound(self) -> float:
        """No solution that is still to be found costs less."""
        least = min((node.bound for node in self.open_nodes), default=math.inf)
        return max(least, self.proved_bound)

    @property
    def is_open(self) -> bool:
        return self.bound < self.solutions.limit

    @property
    def has_penalty_gap(self) -> bool:
        return (
            0 < _MAX_GUESSED_GAP_RATIO * self.bound < self.solutions.limit - self.bound < math.inf
        )

    def set_optimum(self, optimum: float) -> None:
        """Use the least cost of any solution. The other solutions are then usually close to it."""
        self.optimum = self.proved_bound = self.workspace.reals.known_bound[0] = optimum
        self._guess_fraction = _FIRST_GUESS_FRACTION**2

    def estimate_limit(self) -> None:
        bound = min(self.bound, self.solutions.limit) if self.open_nodes else self.proved_bound
        if self.optimum is not None and bound < self.solutions.limit:
            self.solutions.estimate_limit(bound, self.workspace.reals.cost_range.item(0))

    def reset_open_nodes(self, bound: float) -> None:
        """Replace the open nodes by the root, which has `bound`."""
        self.proved_bound = self.bound if self.open_nodes else self.proved_bound
        self.root_bound, self.open_nodes = bound, [OpenNode(0, bound, INCLUDE, ROOT_PATH)]

    def restore_root(self, root: Root) -> None:
        """Continue on `root`, with what has been learned. The open nodes must then be reset."""
        old, new = self.workspace, Workspace.from_root(root, self.workspace.dimensions)
        new.conflict_weights[:] = old.conflict_weights
        new.preferred_states[:] = old.preferred_states
        new.reals.known_bound[0] = old.reals.known_bound[0]
        self.workspace, self.work = new, self.work + 2 * new.call_work

    def grow_workspace(self, options: Options) -> None:
        """End `is_stuck` with a larger workspace, if the memory budget allows one."""
        if dimensions := self.workspace.dimensions.grow_capacity(options):
            self.workspace = Workspace.from_root(self.workspace.get_root_view(), dimensions)
            self.workspace.reals.splits_components[0], self.is_stuck = True, False

    def _start_subproblem(self, path: Path, limit: float, *, is_diving: bool = False) -> None:
        workspace = self.workspace
        # A state that always costs this much more than another is in no solution below `limit`.
        margin = 0 if self.optimum is None else max(limit - self.optimum, 0)
        workspace.reals.dominance_margin[0] = margin
        workspace.start_subproblem(path, self.solutions.capacity, limit, is_diving=is_diving)

    def _run_subproblem(self, work_target: float, work_limit: float) -> Outcome:
        """Run `Workspace.run_subproblem`, and keep the solutions that it finds."""
        progress.check_deadline()
        outcome = self.workspace.run_subproblem(work_target, work_limit)
        self.work += outcome.work + self.workspace.call_work
        self.add_solutions(outcome.costs, outcome.states)
        return outcome

    def search_subproblem(
        self, path: Path, limit: float, work_budget: float, *, is_diving: bool = False
    ) -> Outcome:
        self._start_subproblem(path, limit, is_diving=is_diving)
        return self._run_subproblem(work_budget, work_budget)

    def complete_configurations(self, costs: NDArray[np.float64], states: StateArray) -> bool:
        """Keep the solutions that extend configurations of the root. False if they do not fit."""
        solutions = self.solutions
        outcome = self.workspace.complete_configurations(
            costs, states, solutions.capacity, solutions.limit
        )
        self.work += outcome.work + self.workspace.call_work
        self.add_solutions(outcome.costs, outcome.states)
        return outcome.status == FINISHED

    def add_solutions(self, costs: NDArray[np.float64], states: StateArray) -> None:
        if len(costs):
            self.solutions.merge_rows(costs, states, self.workspace.compute_tolerance)
            self.workspace.set_preferred_states(self.solutions.states[0])

    def search_open_nodes(self, work_budget: float, component_budget: float) -> Iterator[None]:
        """Search for `work_budget`, and for up to `component_budget` more to finish a component.

        Yield at intervals, during which the workspace must not be used.
        """
        nodes, stop = self.open_nodes, self.work + work_budget
        step = min(work_budget / _STEP_COUNT, _MAX_STEP_WORK)
        while nodes and self.work < stop and not self.is_stuck:
            if max((node := nodes[-1]).bound, self.proved_bound) >= self.solutions.limit:
                nodes.pop()
                continue
            path = node.path[: node.depth].copy()
            path["kind"][-1:] = node.last_kind
            self._start_subproblem(path, self.solutions.limit)
            while (outcome := self._run_subproblem(step, step)).status == PAUSED:
                yield
                if self.work + step >= stop:
                    outcome = self._run_subproblem(step, step + component_budget)
                    break
            nodes[-1:] = [] if outcome.status == FINISHED else _list_remainder(node, outcome.path)
            if outcome.status == OUT_OF_MEMORY:
                reals = self.workspace.reals
                self.is_stuck = len(outcome.path) == len(path) and not reals.splits_components[0]
                reals.splits_components[0] = False
        yield

    def search_root(self, work_budget: float, *, is_diving: bool = False) -> None:
        """Search the root depth-first, and keep only its solutions unless that finishes."""
        path, limit = ROOT_PATH, self.solutions.limit
        while True:
            outcome = self.search_subproblem(path, limit, work_budget, is_diving=is_diving)
            if not (
                is_diving and outcome.status == OUT_OF_MEMORY and len(outcome.path) > len(path)
            ):
                break
            path = outcome.path  # Restored, all its decisions take the memory of one level.
        if outcome.status == FINISHED and not len(path):
            self.open_nodes.clear()

    def run_dive(self, work_budget: float) -> None:
        """Follow the cheapest state of each variable, and not the best solution so far."""
        if self.optimum is None:
            self.workspace.preferred_states[:] = -1
        self.search_root(work_budget, is_diving=True)
        if len(self.solutions.costs):
            self.workspace.set_preferred_states(self.solutions.states[0])

    def search_near_guess(self, work_budget: float) -> None:
        """Fix most variables to a guess: the best solution, or else the decoded states.

        The variables with the least regret stay free, since the runners-up differ in those.
        """
        workspace, scores = self.workspace, self.workspace.network.scores
        variables, states = workspace.list_root_variables(), scores.decoded_state
        if self.optimum is not None:
            order = scores.regret[variables].argsort(kind="stable")
            variables, states = variables[order[_MAX_FREE_COUNT:]], scores.preferred_state
        path = build_fixing_path(variables, states[variables])
        outcome = self.search_subproblem(path, self.solutions.limit, work_budget, is_diving=True)
        if outcome.status == FINISHED and not len(path):
            self.open_nodes.clear()

    def search_with_restarts(self, work_budget: float) -> None:
        """Look for a first solution. Each restart branches first where the last had conflicts."""
        stop = self.work + work_budget
        while self.work < stop and self.open_nodes and self.solutions.limit == math.inf:
            self.search_root(self._restart_work)
            self.workspace.conflict_weights[:] *= _CONFLICT_DECAY_FACTOR
            self._restart_work *= _RESTART_GROWTH_FACTOR

    def search_below_guess(self, work_budget: float) -> None:
        """Search the whole root under a limit between the bound and the true limit.

        That prunes far more, so it finds a good solution early or proves that there is none.
        """
        stop = self.work + work_budget
        while self.work < stop and self.is_open:
            gap = self.solutions.limit - self.bound
            gap = _MAX_GUESSED_GAP_RATIO * self.bound if self.has_penalty_gap else gap
            limit = self.bound + self._guess_fraction * gap
            outcome = self.search_subproblem(ROOT_PATH, limit, stop - self.work)
            if outcome.status == FINISHED:
                self.proved_bound = max(self.proved_bound, min(limit, self.solutions.limit))
                self.estimate_limit()
                self._guess_fraction = min(_GUESS_GROWTH_FACTOR * self._guess_fraction, 1)
            else:
                self._guess_fraction /= 2

    def search_neighbourhoods(self, work_budget: float) -> None:
        """Fix most variables as in the best solution and search the rest, for `work_budget`."""
        has_unproved_best = self.optimum is None and len(self.solutions.costs)
        if not (work_budget and has_unproved_best and self.is_open):
            return
        stop, neighbourhoods = self.work + work_budget, Neighbourhoods(self.workspace)
        target = _NEIGHBOURHOOD_WORK_MULTIPLIER * neighbourhoods.sweep_work
        while self.work < stop and self.is_open:
            self._seed += 1
            path = neighbourhoods.build_path(self._seed, int(self._neighbourhood_size))
            self.work += neighbourhoods.path_work
            outcome = self.search_subproblem(path, self.solutions.limit, target)
            growth = _NEIGHBOURHOOD_GROWTH_FACTOR ** (1 if outcome.status == FINISHED else -2)
            size = max(self._neighbourhood_size * growth, _MIN_NEIGHBOURHOOD_SIZE)
            self._neighbourhood_size = min(size, neighbourhoods.variable_count)

    def run_share(self, index: int, share: Share) -> ShareResult:
        """Run `share` on a copy, which has every `share.task_count`-th open node from `index`."""
        fork = attrs.evolve(
            self,
            workspace=copy.copy(self.workspace),
            solutions=attrs.evolve(self.solutions),
            open_nodes=self.open_nodes[index :: share.task_count],
            work=0,
            seed=self._seed + index * _SEEDS_PER_TASK,
        )
        fork.search_neighbourhoods(share.neighbourhood_work)
        for _ in fork.search_open_nodes(share.node_work, share.component_work):
            pass
        weights = fork.workspace.conflict_weights.copy()
        splits_components = bool(fork.workspace.reals.splits_components[0])
        fork.workspace = cast("Workspace", None)  # The result may be pickled.
        return ShareResult(fork, weights, splits_components)

    def search_in_parallel(self, share: Share, map_tasks: TaskMapper) -> None:
        """Run `share.task_count` shares. They exchange nothing, so any workers may run them."""
        results = list(
            map_tasks(
                self.workspace.dimensions.byte_count,
                partial(Explorer.run_share, share=share),
                self,
                share.task_count,
            )
        )
        forks, workspace = [result.explorer for result in results], self.workspace
        weights = workspace.conflict_weights
        weights += sum(result.conflict_weights - weights for result in results)
        workspace.reals.splits_components[0] = all(result.splits_components for result in results)
        for fork in forks:
            self.add_solutions(fork.solutions.costs, fork.solutions.states)
        nodes = [
            node for fork in forks for node in fork.open_nodes if node.bound < self.solutions.limit
        ]
        self.open_nodes = sorted(nodes, key=lambda node: node.depth)
        self._seed = 1 + max(fork._seed % _SEEDS_PER_TASK for fork in forks)
        self.work += sum(fork.work for fork in forks)
        self.is_stuck = any(fork.is_stuck for fork in forks)
        self._neighbourhood_size = forks[0]._neighbourhood_size

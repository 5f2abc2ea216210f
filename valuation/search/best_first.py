"""Best-first search: the enumerator, run on the optimistic messages of mini-buckets."""

from collections.abc import Iterator

import attrs
import numpy as np

from valuation import cost_model
from valuation.engine.schedule import Schedule, build_schedule
from valuation.engine.tables.message_passing import pass_messages
from valuation.engine.tables.rows import create_row_source
from valuation.planning.problem import Problem
from valuation.planning.slices import estimate_peak_bytes
from valuation.ranking.enumerator import Enumerator
from valuation.ranking.solutions import UNLIMITED, RankingRequest, SolutionBatch, create_batch
from valuation.ranking.strategies import INVERSE
from valuation.type_aliases import SemiringValue
from valuation.utils import progress

_EXPECTED_SOLUTION_COUNT = 64
_MIN_RECORDS_PER_BATCH = 16
_MAX_INCUMBENT_COUNT = 128
# Without a solution limit, each batch multiplies the number of solutions by about this factor.
_LAZY_GROWTH_FACTOR = 4
_MAX_SCHEDULE_ATTEMPTS = 4


@attrs.define
class BestFirstSearch:
    """A search in any selective algebra, which restarts on every call of `run_stage`.

    Attributes:
        tie_bonus: As in `Enumerator`. By default, the rounding error of the best bound.
        match_marginals: As in `build_schedule`. It rounds the tables, which `tie_bonus` must cover.
        incumbents: The best solutions that were complete and unlisted, when last recorded.
        is_complete: Every solution that is better than the cutoff has been listed.
        is_out_of_memory: A schedule or an enumerator has exceeded the memory budget.
    """

    problem: Problem
    request: RankingRequest
    tie_bonus: SemiringValue = None
    match_marginals: bool = False
    incumbents: SolutionBatch | None = None
    is_complete: bool = False
    is_out_of_memory: bool = False

    @property
    def has_stopped(self) -> bool:
        return self.is_out_of_memory

    def get_incumbents(self) -> SolutionBatch | None:
        return self.incumbents

    def close(self) -> None:
        """A stage frees its buffers when it ends, so nothing remains."""

    def _record_incumbents(self, enumerator: Enumerator) -> None:
        """Decode them now, because a deadline inside its kernel leaves an enumerator undefined."""
        count = min(self.request.solution_limit, _MAX_INCUMBENT_COUNT)
        values, write_states = enumerator.get_unlisted_solutions(count)
        if len(values) and (
            self.incumbents is None
            or enumerator.solution_count
            or enumerator.arithmetic.is_better(values[:1], self.incumbents.values.item(0))[0]
        ):
            batch = SolutionBatch(values, write_states, None, "search", enumerator.is_compiled)
            states = batch.materialise_states(self.problem.factors.sizes)
            self.incumbents = SolutionBatch.from_arrays(
                values, states, None, "search", batch.compiled
            )

    def run_stage(self, work_budget: float) -> Iterator[SolutionBatch]:
        """Yield solutions in rank order, from the best, for about `work_budget`."""
        if (schedule := self._choose_schedule(work_budget)) is None:
            return
        factors, options, request = self.problem.factors, self.problem.options, self.request
        algebra, node_count = factors.arithmetic.encoded_algebra, schedule.tree.node_count
        messages = pass_messages(schedule, factors, options.thread_count)
        enumerator = Enumerator(
            create_row_source(messages), request.strategy, request.cutoff,
            self._compute_tie_bonus(messages.total.item(0)), _EXPECTED_SOLUTION_COUNT,
        )  # fmt: skip
        pass_bytes = estimate_peak_bytes(schedule, factors, options.thread_count)
        # The budget counts records and not the rows that they compute, since those depend on k.
        scope_state_count = int(factors.sizes[factors.scopes.scope_variables].sum())
        record_work = cost_model.estimate_record_work(node_count, scope_state_count)
        record_budget = cost_model.count_budgeted_records(
            work_budget, record_work, node_count, is_forced=options.method == "search"
        )
        tree_work = self.problem.planner.find_order(
            cost_model.MINI_BUCKET_ORDERING_FRACTION * work_budget
        ).cells
        while not enumerator.is_exhausted:
            start, record_count = enumerator.solution_count, enumerator.record_count
            extra_records = cost_model.count_extra_records(start, tree_work, record_work)
            record_limit = UNLIMITED if schedule.is_exact else int(record_budget + extra_records)
            if record_count >= record_limit:
                return
            byte_count = cost_model.ENUMERATOR_GROWTH_MULTIPLIER * enumerator.byte_count
            if not options.fits_in_memory(pass_bytes + byte_count):
                self.is_out_of_memory = True
                return
            step = min(max(_MIN_RECORDS_PER_BATCH, record_count), enumerator.records_per_poll)
            is_lazy = request.solution_limit == UNLIMITED
            solution_limit = 1 + _LAZY_GROWTH_FACTOR * start if is_lazy else request.solution_limit
            enumerator.enumerate_solutions(solution_limit, min(record_limit, record_count + step))
            self._record_incumbents(enumerator)
            self._update_cutoff(enumerator)
            batch = create_batch(enumerator, start, "search")
            yield attrs.evolve(
                batch, remaining_bound=algebra.marginalise(batch.remaining_bound, request.cutoff)
            )
            progress.check_deadline()
        self.is_complete = True

    def _compute_tie_bonus(self, bound: SemiringValue) -> SemiringValue:
        """A bound that is better only by rounding implies no better solution."""
        arithmetic = self.problem.factors.arithmetic
        if self.tie_bonus is not None:
            return self.tie_bonus
        if arithmetic.rounding is not None:
            return arithmetic.rounding.compute_tie_bonus(bound)
        return arithmetic.make_cells(arithmetic.encoded_algebra.unit).item(0)

    def _update_cutoff(self, enumerator: Enumerator) -> None:
        """Prune what is no better than the k-th best complete configuration."""
        sign, k = enumerator.arithmetic.sign, self.request.solution_limit
        if sign and len(costs := -sign * enumerator.completed_values) >= k:
            enumerator.update_cutoff(-sign * float(np.partition(costs, k - 1)[k - 1]))

    def _choose_schedule(self, work_budget: float) -> Schedule | None:
        """Return the schedule with the largest mini-buckets within the work and memory budgets."""
        factors, options = self.problem.factors, self.problem.options
        ordering_work = cost_model.MINI_BUCKET_ORDERING_FRACTION * work_budget
        tree = self.problem.planner.build_tree(ordering_work)
        max_cells = cost_model.estimate_mini_bucket_cells(
            work_budget, int((factors.sizes > 1).sum())
        )
        if (
            self.problem.planner.find_order(ordering_work).cells <= work_budget
            and options.method != "search"
            and self.problem.planner.fixed_tree is None
        ):
            max_cells = max(max_cells, work_budget)
        chosen = None
        for attempt in range(1, _MAX_SCHEDULE_ATTEMPTS + 1):
            schedule = build_schedule(
                factors.scopes, tree, factors.stride, len(factors.cells),
                max_clique_cells=max_cells,
                send_to_parent=self.request.strategy != INVERSE,
                match_marginals=self.match_marginals,
            )  # fmt: skip
            pass_bytes = estimate_peak_bytes(schedule, factors, options.thread_count)
            fits = options.fits_in_memory(cost_model.SEARCH_MEMORY_MULTIPLIER * pass_bytes)
            self.is_out_of_memory |= not fits
            is_affordable = cost_model.is_schedule_affordable(schedule.work, work_budget)
            if fits and (is_affordable or (chosen is None and attempt == _MAX_SCHEDULE_ATTEMPTS)):
                chosen = schedule
                if schedule.is_exact or cost_model.is_schedule_large_enough(
                    schedule.work, work_budget
                ):
                    break
            elif chosen is not None:
                break
            max_cells *= (
                work_budget / schedule.work if fits else cost_model.MINI_BUCKET_SHRINK_FACTOR
            )
        return chosen

"""The solutions of a query as a stream of batches, in exact order and under its deadline."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property, partial

import attrs
import numpy as np
from numpy.typing import NDArray

from valuation.algebra.derived import reverse_order, to_maximising_algebra
from valuation.algebra.probing import classify_operation, find_zero_divisors
from valuation.engine.arithmetic import Arithmetic
from valuation.engine.rounding import PrecisionError
from valuation.engine.tables.factors import Factors
from valuation.errors import AlgebraError, TimeLimitError
from valuation.model.lowering.error_analysis import attach_rounding, has_cancellation_risk
from valuation.model.lowering.properties import find_finite_range
from valuation.model.queries.decoding import Posterior, decode_ranking
from valuation.model.queries.query import Query, build_problem
from valuation.model.queries.thresholds import IntervalReader, Threshold
from valuation.model.results import Ranking
from valuation.planning.planner import Planner
from valuation.planning.problem import Problem
from valuation.ranking.solutions import UNLIMITED, RankingRequest, SolutionBatch
from valuation.solver.method_selection import Incumbents, generate_solutions
from valuation.structure.flat_scopes import FlatScopes
from valuation.type_aliases import CellArray, SemiringValue
lazy from valuation.model.queries import anytime, relaxation
lazy from valuation.model.queries.refinement import Refinement, filter_batches
lazy from valuation.planning.sparse_planner import choose_representation
lazy from valuation.solver.assignment import rank_assignments
lazy from valuation.solver.marginalisation import compute_projection, compute_total
lazy from valuation.solver.projection_search import search_projection

# Makes a threshold from the arithmetic, the first cells of a ranking, and their intervals.
type ThresholdFactory = Callable[[Arithmetic, CellArray, IntervalReader | None], Threshold]


class SolutionStream:
    """Generates the solutions of `query` best first, or worst first if `is_reversed`.

    Attributes:
        arithmetic: The query's arithmetic, with a `marginalise` that selects in that order.
        remaining_bound: The tightest bound so far on the solutions not yet generated, or None.
        incumbents: The best solutions that search has found, in `ranked_factors`.
    """

    ranked_factors: Factors

    def __init__(self, query: Query, is_reversed: bool = False) -> None:
        self.query, self.is_reversed = query, is_reversed
        arithmetic = query.arithmetic
        if arithmetic.is_selective:
            arithmetic = arithmetic.add_selection_check()
        if is_reversed:
            _require_reversible(query)
            arithmetic = _reverse_arithmetic(arithmetic)
        elif not arithmetic.is_selective:
            algebra = to_maximising_algebra(arithmetic.encoded_algebra)
            arithmetic = attrs.evolve(arithmetic, encoded_algebra=algebra, is_selective=True)
        self.arithmetic = arithmetic
        strategy = query.options.choose_strategy(arithmetic)[0]
        self.strategy = strategy.add_hooks(query.options.queue, query.options.observer)
        self.remaining_bound: SemiringValue = None
        self.incumbents = Incumbents()
        self._sizes: NDArray[np.int64] | None = None

    @property
    def sizes(self) -> NDArray[np.int64]:
        """The domain size of each column of a batch's states."""
        if self._sizes is not None:
            return self._sizes
        if self.query.over is None:
            return self.query.unconditioned_factors.sizes
        return self.query.snapshot.variables.sizes[list(self.query.over)]

    def generate_batches(
        self,
        problem: Problem,
        solution_limit: int = UNLIMITED,
        make_threshold: ThresholdFactory | None = None,
    ) -> Iterator[SolutionBatch]:
        """Yield the solutions of `problem`. The deadline does not interrupt the consumer."""
        batches = self._generate_refined_batches(problem, solution_limit, make_threshold)
        is_better = self.arithmetic.encoded_algebra.is_better
        while True:
            with self.query.apply_deadline():
                if (batch := next(batches, None)) is None:
                    return
                bound = batch.remaining_bound
                if self.query.deadline is not None:  # The time limit covers decoding too.
                    states = batch.materialise_states(self.sizes)
                    batch = SolutionBatch.from_arrays(
                        batch.values, states, bound, batch.method, batch.compiled
                    )
            if self.remaining_bound is None or is_better(self.remaining_bound, bound):
                self.remaining_bound = bound
            yield batch

    def _generate_refined_batches(
        self, problem: Problem, solution_limit: int, make_threshold: ThresholdFactory | None
    ) -> Iterator[SolutionBatch]:
        """Yield batches from float cells while their precision suffices, then from exact cells."""
        query = self.query
        if query.over is not None and query.snapshot.is_relaxed:
            full = SolutionStream(attrs.evolve(query, over=None))
            problem = build_problem(full.query)
            batches = full._generate_refined_batches(problem, UNLIMITED, make_threshold)
            yield from relaxation.project_batches(batches, problem.factors.sizes, query.over)
            return
        if query.over and not (query.threshold or make_threshold):
            request = RankingRequest(self.strategy, query.cutoff, solution_limit)
            if (yield from search_projection(problem, request, self.incumbents)):
                return
        problem = self.project_problem(problem)
        is_bounded = query.snapshot.is_relaxed and bool(query.snapshot.encoding.corrections)
        factors, threshold = problem.factors, query.threshold
        rounding, has_entries = factors.arithmetic.rounding, query.over is None and not is_bounded
        is_refined = rounding is not None and rounding.needs_refinement and not is_bounded
        is_filtered = threshold is not None and threshold.margin is not None
        request_limit = UNLIMITED if is_refined or is_filtered else solution_limit
        request = RankingRequest(self.strategy, query.cutoff, request_limit)
        if is_bounded:
            batches = self._generate_solutions(
                problem, attrs.evolve(request, solution_limit=UNLIMITED)
            )
            batches = relaxation.reorder_by_true_values(
                batches, query, factors.arithmetic, factors.sizes, request
            )
        else:
            batches = self._generate_solutions(problem, request)
        if rounding and is_refined and (has_entries or rounding.lower_exactly):
            batches = Refinement(factors, rounding, has_entries).refine_batches(batches)
        if threshold and is_filtered:
            batches = filter_batches(batches, lambda *_: threshold, factors, has_entries)
        if make_threshold:
            factory = partial(make_threshold, self.arithmetic)
            batches = filter_batches(batches, factory, factors, has_entries)
        skip_count = 0
        with suppress(PrecisionError):
            for batch in batches:
                skip_count += len(batch.values)
                yield batch
            return
        exact = SolutionStream(query.to_exact(), self.is_reversed)
        problem = build_problem(exact.query)
        for batch in exact._generate_refined_batches(problem, solution_limit, make_threshold):
            bound = exact.arithmetic.make_cells(batch.remaining_bound)
            cells = np.concatenate([batch.values[skip_count:], bound])
            cells = query.convert_cells(exact.query, cells)
            states = batch.materialise_states(exact.sizes)[skip_count:, : len(factors.sizes)]
            # Either problem may have more hidden variables, if it expands sparse factors.
            states = np.pad(states, ((0, 0), (0, len(factors.sizes) - states.shape[1])))
            skip_count = max(skip_count - len(batch.values), 0)
            yield SolutionBatch.from_arrays(
                cells[:-1], states, cells.item(-1), batch.method, batch.compiled
            )

    def _generate_solutions(
        self, problem: Problem, request: RankingRequest
    ) -> Iterator[SolutionBatch]:
        snapshot, observed = self.query.snapshot, self.query.evidence.observed
        if not (snapshot.is_relaxed and snapshot.encoding.matchings):
            self.ranked_factors = problem.factors  # A relaxation's incumbents may be infeasible.
            incumbents = None if snapshot.is_relaxed else self.incumbents
            return generate_solutions(problem, request, incumbents)
        constraints = [item.restrict_labels(observed) for item in snapshot.encoding.matchings]
        return rank_assignments(problem, constraints, request)

    def project_problem(self, problem: Problem) -> Problem:
        """Marginalise `problem` onto the query's `over`, and apply the ranking's arithmetic."""
        query, factors, planner = self.query, problem.factors, problem.planner
        if query.over is not None:
            factors = compute_projection(problem) if query.over else _compute_constant(problem)
            factors = factors.drop_variables(np.zeros(0, int))
            planner = Planner(factors.scopes)
        arithmetic = self.arithmetic
        if not query.arithmetic.is_selective and arithmetic.is_scalar:
            arithmetic = _attach_sum_rounding(attrs.evolve(factors, arithmetic=arithmetic))
        options = problem.options if query.over is None else query.options
        problem = Problem(attrs.evolve(factors, arithmetic=arithmetic), planner, options)
        if query.over is not None and factors.relations:
            problem = choose_representation(problem)
        self._sizes = problem.factors.sizes
        return problem

    @cached_property
    def posterior(self) -> Posterior | None:
        return Posterior.from_query(self.query)

    def decode_ranking(self, batches: Sequence[SolutionBatch], first_rank: int = 1) -> Ranking:
        query = self.query
        # Without a batch, the query may have timed out before creating its hidden variables.
        sizes = self.sizes if batches or query.over is not None else query.snapshot.variables.sizes
        return decode_ranking(query, batches, sizes, self.posterior, self.strategy.name, first_rank)

    @contextmanager
    def report_partial_ranking(self, batches: Sequence[SolutionBatch]) -> Iterator[None]:
        """Attach the partial result to a `TimeLimitError`, or make it the cause of a Ctrl-C."""
        try:
            yield
        except TimeLimitError as cause:
            raise anytime.make_partial_result(self, batches, str(cause)) from None
        except KeyboardInterrupt as interrupt:
            raise interrupt from anytime.make_partial_result(self, batches, "Interrupted.")

    def compute_bound_cell(self) -> CellArray:
        """Return a bound on the solutions that have not been generated."""
        arithmetic, bound = self.arithmetic, self.remaining_bound
        if bound is None:  # Marginalise each factor independently.
            factors = self.query.lowered_factors
            if self.query.arithmetic.is_selective:
                factors = attrs.evolve(factors, arithmetic=arithmetic)
            algebra = factors.arithmetic.encoded_algebra
            factor_bounds = factors.reduce_tables(algebra.marginalise)
            bound = arithmetic.reduce_cells(algebra.combine, factor_bounds, algebra.unit)
        if arithmetic.is_integral and arithmetic.sign:  # Reparameterised costs are fractional.
            bound = arithmetic.sign * np.floor(arithmetic.sign * bound + 0.5)
        return arithmetic.make_cells(bound)


def _compute_constant(problem: Problem) -> Factors:
    """Return the total of `problem` as one factor with an empty scope."""
    scopes = FlatScopes.from_sequences([()], ())
    stride, offset = np.zeros(0, np.int64), np.zeros(1, np.int64)
    return Factors(problem.factors.arithmetic, scopes, stride, offset, compute_total(problem))


def _attach_sum_rounding(factors: Factors) -> Arithmetic:
    """Return the arithmetic for ranking marginal sums, whose exact values are unknown."""
    extremes = tuple(find_finite_range(factors.cells))
    algebra = factors.arithmetic.encoded_algebra
    arithmetic = attrs.evolve(
        factors.arithmetic,
        max_magnitude=max(map(abs, extremes), default=0.0),
        samples=extremes,
        operator=classify_operation(algebra.combine, algebra.zero),
    )
    return attach_rounding(attrs.evolve(factors, arithmetic=arithmetic)).arithmetic


def _reverse_arithmetic(arithmetic: Arithmetic) -> Arithmetic:
    algebra = reverse_order(arithmetic.encoded_algebra, arithmetic.cell_dtype)
    rounding, has_risk = arithmetic.rounding, arithmetic.has_cancellation_risk
    if rounding:  # Reversal turns losses into gains, which may cancel.
        rounding = attrs.evolve(rounding, sign=-rounding.sign)
        has_risk = has_cancellation_risk(rounding)
    return attrs.evolve(
        arithmetic, encoded_algebra=algebra, rounding=rounding, has_cancellation_risk=has_risk
    )


def _require_reversible(query: Query) -> None:
    query.require_selective("worst")
    arithmetic = query.arithmetic
    cause = "this model has a bound" if query.snapshot.bound is not None else ""
    if not cause and not arithmetic.algebra.criteria:
        algebra, entries = reverse_order(arithmetic.encoded_algebra, arithmetic.cell_dtype), []
        if algebra.inverse is None:
            entries = query.lowered_factors.reduce_tables(algebra.marginalise).tolist()
        feasible = arithmetic.make_cells(*(entry for entry in entries if entry != algebra.zero))
        is_zero = arithmetic.reduce_cells(algebra.combine, feasible, algebra.unit) == algebra.zero
        if is_zero or find_zero_divisors(arithmetic.encoded_algebra, arithmetic.samples):
            cause = f"{query.algebra.name} has zero divisors"
    if cause:
        raise AlgebraError(
            f"worst needs every combination of feasible entries to be feasible, but {cause}, "
            "which makes it as hard as subset sum. ranked() yields the worst solutions last."
        )

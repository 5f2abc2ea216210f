"""Incumbents, bounds and gaps of interrupted searches, and search in little memory."""

import itertools

import numpy as np
import pytest
from search_models import EQUAL_DOMAINS, SearchCase

import valuation
from valuation.search import dimensions
from valuation.search.branch_and_bound import BranchAndBound
from valuation.search.proof import Proof


def make_clique_model(algebra, variable_count, size=3):
    model, rng = valuation.Model(algebra, [size] * variable_count), np.random.default_rng(0)
    pairs = list(itertools.combinations(range(variable_count), 2))
    tables = rng.integers(1, 100, (len(pairs), size, size))
    model.add_many(pairs, tables if algebra == "min-plus" else tables / 100)
    return model


def interrupt_search(monkeypatch, exception):
    def raise_exception(*_):
        raise exception

    monkeypatch.setattr(Proof, "_strengthen_root", raise_exception)


@pytest.mark.parametrize("algebra", ["min-plus", "max-product"])
def test_timeout_has_incumbents_bound_and_gap(algebra, monkeypatch):
    interrupt_search(monkeypatch, valuation.utils.progress.DeadlineExceededError)
    model = make_clique_model(algebra, 60)
    with pytest.raises(valuation.TimeLimitError) as error_info:
        model.best(5, {0: 1}, time_limit=100, compiled=True)
    error, is_product = error_info.value, algebra == "max-product"
    best = error.incumbents[0]
    value = model.evaluate(best, log=is_product)
    assert len(error.solutions) == 0 and best.assignment[0] == 1
    assert value == pytest.approx(best.log_value if is_product else best.value)
    assert error.gap == pytest.approx(
        error.log_bound - value if is_product else value - error.bound
    )
    assert 0 < error.gap < np.inf and ("than exp(-" in str(error)) == is_product


def test_keyboard_interrupt_has_partial_result_as_cause(monkeypatch):
    interrupt_search(monkeypatch, KeyboardInterrupt)
    with pytest.raises(KeyboardInterrupt) as error_info:
        make_clique_model("min-plus", 60).best(1, compiled=True)
    partial_result = error_info.value.__cause__
    assert partial_result.bound < partial_result.incumbents[0].value


@pytest.mark.parametrize("algebra", ["min-plus", "max-min"])
def test_full_queue_changes_order_of_search(algebra, monkeypatch):
    """The tree is refused, so only search can give the ranking that the tree gave before."""
    model = make_clique_model(algebra, 13)
    expected = model.best(3, method="tree").values

    def refuse_tree(*_):
        raise valuation.TooLargeError

    monkeypatch.setattr(valuation.planning.problem.Problem, "plan_slices", refuse_tree)
    actual = model.best(3, method="search", memory="200kB", compiled=True)
    assert np.array_equal(actual.values, expected)


def test_workspace_grows_when_search_is_stuck(monkeypatch):
    """A sum below the retained variable cannot be divided into open nodes."""
    monkeypatch.setattr(dimensions, "_SHORT_SEARCH_CELLS", 0)
    monkeypatch.setattr(dimensions, "_CELL_CAPACITY_MULTIPLIER", 0)
    capacities, grow_capacity = [], dimensions.Dimensions.grow_capacity

    def record_capacity(self, options):
        capacities.append(self.cell_capacity)
        return grow_capacity(self, options)

    monkeypatch.setattr(dimensions.Dimensions, "grow_capacity", record_capacity)
    model = make_clique_model("max-product", 11)
    ranking = model.marginal_map(3, over=[0], method="search", compiled=True)
    expected = model.marginal_map(3, over=[0], method="tree")
    assert capacities and ranking.method == "search"
    np.testing.assert_allclose(ranking.log_values, expected.log_values, 1e-12)


def test_marginal_map_has_incumbent_from_local_search(monkeypatch):
    """Branch and bound is stopped before its first leaf. No change of one state may be better."""
    monkeypatch.setattr("valuation.cost_model.MIN_LOCAL_SEARCH_WORK", 0)
    model, over, run_steps = make_clique_model("max-product", 9), [7, 1, 4], Proof.run_steps

    def skip_projection_steps(self):
        if not self.problem.planner.retained_variables:
            yield from run_steps(self)
            return
        self.explorer.reset_open_nodes(-100)
        while self.explorer.work < 1e9:
            self.explorer.work = 4 * self.explorer.work + 1
            yield
        raise valuation.utils.progress.DeadlineExceededError

    monkeypatch.setattr(Proof, "run_steps", skip_projection_steps)
    with pytest.raises(valuation.TimeLimitError) as error_info:
        model.marginal_map(1, over=over, method="search", time_limit=100, compiled=True)
    (incumbent,) = error_info.value.incumbents
    assignment = dict(incumbent.assignment)
    assert incumbent.log_value == pytest.approx(model.log_probability(assignment))
    for variable, state in itertools.product(over, range(3)):
        assert model.log_probability(assignment | {variable: state}) < incumbent.log_value + 1e-9


def test_local_search_keeps_marginal_map_exact(monkeypatch):
    values, add_incumbent = [], BranchAndBound.add_incumbent

    def record_incumbent(self, value, states):
        values.append(value)
        add_incumbent(self, value, states)

    monkeypatch.setattr(BranchAndBound, "add_incumbent", record_incumbent)
    monkeypatch.setattr("valuation.cost_model.MIN_LOCAL_SEARCH_WORK", 0)
    monkeypatch.setattr("valuation.search.proof._DIVE_WORK", 0)
    monkeypatch.setattr("valuation.cost_model.estimate_forced_stage_work", lambda *_: 1e5)
    for seed in range(6):
        case, over = SearchCase("weights", seed, EQUAL_DOMAINS), [8, 2, 5]
        weights = np.moveaxis(np.exp(-case.costs), over, range(3)).reshape(3, 3, 3, -1).sum(-1)
        ranking = case.model.marginal_map(27, over=over, method="search", compiled=True)
        case.check_ranking(ranking, 27, case.to_costs(weights))
    assert values

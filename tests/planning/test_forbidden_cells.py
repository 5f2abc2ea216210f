"""The tree without its forbidden rows, against brute force."""

import itertools

import numpy as np
import pytest

import valuation
from valuation import cost_model
from valuation.planning import forbidden_cells
from valuation.search.branch_and_bound import BranchAndBound
from valuation.solver import marginalisation, method_selection, staged_sum


def build_case(algebra, seed):
    """Return a model with ties and many small constraints, and its joint table."""
    rng = np.random.default_rng(seed)
    sizes, is_cost = rng.choice([1, 2, 3, 4], 9), algebra == "min-plus"
    model, joint = valuation.Model(algebra, sizes), np.full(sizes, float(not is_cost))
    for _ in range(22):
        scope = rng.choice(9, rng.choice([1, 2, 2, 3]), replace=False).tolist()
        table = rng.integers(1, 4, sizes[scope]).astype(float)
        table[rng.random(table.shape) < 0.15] = model.algebra.zero
        table.flat[0] = 1
        model.add(scope, table)
        values = table[tuple(np.indices(sizes)[scope])]
        joint = joint + values if is_cost else joint * values
    return model, joint


@pytest.fixture
def sparse_trees(monkeypatch):
    """Make the sparse tree the choice for any model. The list gets each one that is planned."""
    trees, plan_sparse_tree = [], forbidden_cells.plan_sparse_tree

    def record_tree(problem, _):
        trees.append(plan_sparse_tree(problem, np.inf))
        return trees[-1]

    for module in method_selection, staged_sum:
        monkeypatch.setattr(module, "plan_sparse_tree", record_tree)
    monkeypatch.setattr(forbidden_cells, "_WORK_PER_STATE", 0)
    monkeypatch.setattr(cost_model, "MIN_SPARSE_TREE_STAGE_WORK", 0)
    monkeypatch.setattr(cost_model, "MIN_SPARSE_SUM_WORK", -1)
    return trees


@pytest.mark.parametrize("algebra", ["min-plus", "max-product"])
def test_ranking_matches_brute_force(algebra, sparse_trees, monkeypatch):
    monkeypatch.setattr(method_selection, "should_search", lambda *_: True)
    monkeypatch.setattr(BranchAndBound, "run_stage", lambda *_: ())
    for seed in range(10):
        model, joint = build_case(algebra, seed)
        ranking, expected = model.best(200), np.sort(joint[joint != model.algebra.zero])
        expected = expected[:: 1 if algebra == "min-plus" else -1][:200]
        np.testing.assert_allclose(ranking.values, expected)
        np.testing.assert_array_equal(joint[tuple(ranking.states.T)], expected)
        assert len(set(map(bytes, ranking.states))) == len(expected)
    assert len(sparse_trees) == 10
    assert all(sparse_trees)


def test_sum_matches_brute_force(sparse_trees, monkeypatch):
    monkeypatch.setattr(marginalisation, "_should_reduce_sum", lambda _: True)
    for seed in range(10):
        model, joint = build_case("max-product", seed)
        assert model.log_probability() == pytest.approx(np.log(joint.sum()), 1e-12)
    assert sum(map(bool, sparse_trees)) == 10


def test_clique_of_exclusive_choices_is_summed():
    """Its dense table has 3**40 cells. At most one variable has each of the states 1 and 2."""
    model = valuation.Model("sum-product", [3] * 40)
    model.add_many(list(itertools.combinations(range(40), 2)), [[1, 1, 1], [1, 0, 1], [1, 1, 0]])
    assert model.total() == pytest.approx(1 + 2 * 40 + 40 * 39)

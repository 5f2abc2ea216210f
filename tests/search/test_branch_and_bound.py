"""Branch and bound against brute force, with each of its rules forced on in turn."""

import itertools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from search_models import EQUAL_DOMAINS, LARGE_DOMAINS, VALUE_KINDS, SearchCase

import valuation
from valuation.search import best_solutions, explorer, proof, summation, workspace
from valuation.search.proof import Proof
from valuation.search.root_ranking import RootRanking

SEARCH = {"method": "search", "compiled": True}


def force_step(monkeypatch, run_step):
    """Make every phase begin with `run_step`, in place of its own steps, on an unsolved root."""
    calls, search_open_nodes = [], Proof._search_open_nodes

    def run_step_first(self, *arguments):
        if self.explorer.is_open and self.explorer.solutions.limit < np.inf:
            calls.append(None)
            yield from run_step(self) or ()
        yield from search_open_nodes(self, *arguments)

    monkeypatch.setattr(Proof, "_search_open_nodes", run_step_first)
    monkeypatch.setattr(Proof, "_find_better_solutions", lambda _: None)
    monkeypatch.setattr(RootRanking, "run_phase", lambda *_: ())
    monkeypatch.setattr(proof, "_MAX_ROOT_SWEEPS", 2)
    monkeypatch.setattr(proof, "_FIRST_CLIQUE_CELLS", 1)
    monkeypatch.setattr(proof, "_DIVE_WORK", 0)
    monkeypatch.setattr(explorer, "_MAX_FREE_COUNT", 1)
    return calls


def check_rankings(kind, seeds, domain_sizes=None, **options):
    for seed in seeds:
        case = SearchCase(kind, seed, domain_sizes)
        ranking = case.model.best(150, **SEARCH, **options)
        case.check_ranking(ranking, 150)
        for k in 1, 9:
            assert np.array_equal(
                case.model.best(k, **SEARCH, **options).states, ranking.states[:k]
            )


@pytest.mark.parametrize("clique_cells", [1, 32, 4096])
@pytest.mark.parametrize("kind", VALUE_KINDS)
def test_best_matches_brute_force(kind, clique_cells, monkeypatch):
    """The smallest cliques leave the most to branching, and the largest to elimination."""
    monkeypatch.setattr(proof, "_FIRST_CLIQUE_CELLS", clique_cells)
    monkeypatch.setattr(proof, "_DIVE_WORK", 0)
    check_rankings(kind, range(clique_cells, clique_cells + 5))
    check_rankings(kind, [clique_cells], EQUAL_DOMAINS)


@pytest.mark.parametrize("kind", VALUE_KINDS)
def test_large_tables_match_brute_force(kind, monkeypatch):
    """Shifts are deferred and solutions decoded."""
    monkeypatch.setattr(workspace.Workspace, "has_large_tables", True)
    monkeypatch.setattr(proof, "_FIRST_CLIQUE_CELLS", 1)
    for seed in range(6):
        case = SearchCase(kind, seed, LARGE_DOMAINS)
        ranking = case.model.best(150, **SEARCH)
        case.check_ranking(ranking, 150)
        assert np.array_equal(case.model.best(9, **SEARCH).states, ranking.states[:9])


def test_deferred_shifts_stay_within_their_buffers(monkeypatch):
    """An interpreted kernel checks every index."""
    monkeypatch.setattr(workspace.Workspace, "has_large_tables", True)
    monkeypatch.setattr(proof, "_FIRST_CLIQUE_CELLS", 1)
    case = SearchCase("reals", 0, LARGE_DOMAINS)
    case.check_ranking(case.model.best(2, method="search", compiled=False), 2)


@pytest.mark.parametrize("kind", ["reals", "ties", "weights"])
def test_round_is_repeated_if_estimated_limit_is_too_low(kind, monkeypatch):
    estimates = []

    def underestimate_limit(self, bound, _):
        if len(estimates) < 3 and not self.is_limit_estimated and bound + 0.7 < self.limit:
            self.limit, self.is_limit_estimated = bound + 0.7, True
            estimates.append(self.limit)

    monkeypatch.setattr(best_solutions.Solutions, "estimate_limit", underestimate_limit)
    estimate_count = 0
    for seed in range(5):
        case = SearchCase(kind, seed, LARGE_DOMAINS)
        case.check_ranking(case.model.best(1100, **SEARCH), 1100)
        estimate_count += len(estimates)
        estimates.clear()
    assert estimate_count


def pause_repeatedly(self):
    """Each search pauses after a few nodes, so most of them are restored from their paths."""
    for _ in range(10):
        yield from self.explorer.search_open_nodes(1, 0)


def run_parallel_step(self):
    yield from self.explorer.search_open_nodes(1, 0)
    self.explorer.search_in_parallel(explorer.Share(3, 1, 2e5, 1e6), self.map_tasks)


def rank_root(ranking, work_budget):
    return ranking.rank_root(ranking.export_root(), work_budget)


STEPS = {
    "clusters": lambda self: self._strengthen_root(1e6),
    "momentum": lambda self: self._replace_root(
        self.explorer.workspace, self._reduce_root(self.explorer.workspace, 400)
    ),
    "guessed limit": lambda self: self.explorer.search_below_guess(3e5),
    "neighbourhoods": lambda self: self.explorer.search_neighbourhoods(5e5),
    "mini-buckets": lambda self: rank_root(self._root_ranking, 300),
    "reduced tree": lambda self: rank_root(self._root_ranking, 1e7),
    "parallel step": run_parallel_step,
    "restored nodes": pause_repeatedly,
}


@pytest.mark.parametrize("step", STEPS)
@pytest.mark.parametrize("kind", ["reals", "ties", "weights"])
def test_each_step_keeps_every_solution(kind, step, monkeypatch):
    calls = force_step(monkeypatch, STEPS[step])
    check_rankings(kind, range(4), EQUAL_DOMAINS)
    assert len(calls) >= 4


@pytest.mark.parametrize("domain_size", [3, 8])
@pytest.mark.parametrize("step", ["restored nodes", "parallel step"])
def test_dominated_states_are_in_runners_up(step, domain_size, monkeypatch):
    """Unary costs dominate some states at the root, and others only below it."""
    calls = force_step(monkeypatch, STEPS[step])
    variable_count = 9 if domain_size == 3 else 6
    for seed in range(12):
        rng, sizes = np.random.default_rng(seed), [domain_size] * variable_count
        model, costs = valuation.Model("min-plus", sizes), np.zeros(sizes, int)
        pairs = itertools.combinations(range(variable_count), 2)
        for scope in *pairs, *zip(range(variable_count)):
            table = rng.integers(0, 12 if len(scope) == 1 else 4, [domain_size] * len(scope))
            model.add(scope, table)
            costs += np.expand_dims(table, list(set(range(variable_count)) - set(scope)))
        ranking = model.best(1100, **SEARCH)
        assert np.array_equal(ranking.values, np.sort(costs, None)[:1100])
        assert np.array_equal(ranking.values, costs[tuple(ranking.states.T)])
        assert len(set(map(bytes, ranking.states))) == 1100
    assert calls


@pytest.mark.parametrize("kind", ["reals", "ties"])
def test_bound_excludes_solutions(kind):
    for seed in range(10):
        case = SearchCase(kind, seed)
        if len(expected := case.model.best(60, method="tree")):
            bounded = valuation.Model(case.model.algebra, case.costs.shape, expected[-1].value)
            for factor in case.model.factors:
                bounded.add(factor.scope, factor.table)
            assert len(bounded.best(99, **SEARCH)) == (expected.values != expected[-1].value).sum()


def test_ties_do_not_depend_on_workers_or_compilation(monkeypatch):
    calls = force_step(monkeypatch, run_parallel_step)
    with ThreadPoolExecutor(2) as pool:
        for seed in range(3):
            model = SearchCase("ties", seed, EQUAL_DOMAINS).model
            expected = model.best(20, **SEARCH, threads=1).states
            for options in {"threads": 3}, {"executor": pool}, {"compiled": seed > 0}:
                assert np.array_equal(model.best(20, **SEARCH | options).states, expected)
    assert calls


@pytest.mark.parametrize("clique_cells", [1, 64])
@pytest.mark.parametrize("kind", ["weights", "constraints"])
def test_sums_match_brute_force(kind, clique_cells, monkeypatch):
    monkeypatch.setattr(summation, "_CLIQUE_CELLS", clique_cells)
    for seed in range(12):
        case = SearchCase(kind, seed)
        weights = np.exp(-case.costs)
        assert np.exp(case.model.log_probability(**SEARCH)) == pytest.approx(
            weights.sum(), 1e-11, 0
        )
        if weights.any() and seed % 4 == 0:
            for v, actual in case.model.posteriors(**SEARCH).items():
                expected = (
                    np.moveaxis(weights, v, 0).reshape(len(actual), -1).sum(1) / weights.sum()
                )
                np.testing.assert_allclose(np.asarray(actual), expected, 1e-10)


@pytest.mark.parametrize(("clique_cells", "has_large_tables"), [(1, False), (32, False), (1, True)])
@pytest.mark.parametrize("kind", ["weights", "constraints", "ties", "reals"])
def test_ranking_over_subset_matches_brute_force(kind, clique_cells, has_large_tables, monkeypatch):
    monkeypatch.setattr(workspace.Workspace, "has_large_tables", has_large_tables)
    monkeypatch.setattr(proof, "_FIRST_CLIQUE_CELLS", clique_cells)
    for seed in range(15):
        case, over = (
            SearchCase(kind, seed),
            np.random.default_rng(seed).permutation(11)[: 1 + seed % 8],
        )
        costs = np.moveaxis(case.costs, over, range(len(over)))
        costs = costs.reshape(*costs.shape[: len(over)], -1)
        ranking = case.model.best(140, over=over.tolist(), **SEARCH)
        case.check_ranking(ranking, 140, costs.min(-1))
        assert ranking.method == "search" or not len(ranking)
        if case.is_product:
            ranking = case.model.marginal_map(140, over=over.tolist(), **SEARCH)
            case.check_ranking(ranking, 140, case.to_costs(np.exp(-costs).sum(-1)))
            first = case.model.marginal_map(1, over=over.tolist(), **SEARCH)
            assert np.array_equal(first.states, ranking.states[:1])


@pytest.mark.parametrize("algebra", ["boolean", "max-min", "min-max"])
def test_levels_match_brute_force(algebra):
    for seed in range(6):
        rng, model = np.random.default_rng(seed), valuation.Model(algebra, [3] * 7)
        sign, joint = -1 if algebra == "min-max" else 1, np.full([3] * 7, np.inf)
        for a, b in itertools.combinations(range(7), 2):
            table = (
                rng.random((3, 3)) < 0.85
                if algebra == "boolean"
                else rng.integers(1, 12, (3, 3)) / 16
            )
            model.add([a, b], table)
            joint = np.minimum(joint, np.expand_dims(sign * table, list(set(range(7)) - {a, b})))
        ranking, expected = model.best(200, **SEARCH), -np.sort(-joint[joint != 0])[:200]
        assert np.array_equal(sign * ranking.values, expected)
        assert np.array_equal(joint[tuple(ranking.states.T)], expected)
        assert np.array_equal(model.best(3, **SEARCH).states, ranking.states[:3])


@pytest.mark.parametrize("free_count", [10, 60])
def test_count_best_enumerates_optima_when_tree_is_too_large(free_count, monkeypatch):
    """The model is a clique of 60 whose optimum is all zeros, plus unconstrained variables."""
    monkeypatch.setattr("valuation.model.queries.optima.compute_optima_limit", lambda _: 2000)
    model = valuation.Model("min-plus", [2] * (60 + free_count))
    model.add_many(list(itertools.combinations(range(60), 2)), [[0, 1], [1, 1]])
    if free_count == 10:
        assert model.count_best() == 2**free_count
    else:
        with pytest.raises(valuation.TooLargeError, match="width 59"):
            model.count_best()


def test_runners_up_of_long_grid_match_tree():
    """Most variables are eliminated or dominated, and few of them differ between solutions."""
    rng, index = np.random.default_rng(0), np.arange(5 * 60).reshape(5, 60)
    pairs = [(index[:, :-1], index[:, 1:]), (index[:-1], index[1:])]
    edges = np.concatenate([np.column_stack([a.ravel(), b.ravel()]) for a, b in pairs])
    model = valuation.Model("min-plus", [3] * index.size)
    model.add_many(edges, rng.integers(0, 100, (len(edges), 3, 3)))
    model.add_many(index.reshape(-1, 1), rng.integers(0, 200, (index.size, 3)))
    ranking = model.best(1500, **SEARCH)
    assert np.array_equal(ranking.values, model.best(1500, method="tree").values)
    assert len(set(map(bytes, ranking.states))) == 1500

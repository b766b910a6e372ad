"""Dig-DEC on episodes that are too many to list."""

import itertools
from functools import partial

import jax
import numpy as np
import pytest
from scipy.special import xlogy

import jaxdec as jd
from benchmarks.learning.long_episodes import classes
from jaxdec.learners import DigDEC
from jaxdec.models import Feedback, Trajectory, observations
from jaxdec.objectives.model_free.merging import MergedEpisodes
from tests.support.classes import hybrid_arrays

M = jd.models
ETAS = np.array([0.1, 3, 100])
slow = pytest.mark.slow


def short_mdps(seed):
    """Some moves are impossible in some models, and some rewards are the same in all."""
    rng = np.random.default_rng(seed)
    moves = rng.dirichlet(np.ones(2), (5, 2, 2, 2))
    moves[rng.random(moves.shape[:-1]) < 0.2] = 1, 0
    rewards = np.where(rng.random((3, 2, 2)) < 0.5, 0.2, rng.random((5, 3, 2, 2)) / 3)
    policies = np.concatenate(
        [np.eye(2)[rng.integers(2, size=(2, 3, 2))], np.full((1, 3, 2, 2), 0.5)]
    )
    return M.tabular_mdp(moves, rng.dirichlet(np.ones(2), 5), rewards, policies)


def information(laws, weights, labels):
    """Between the infoset and the observation, under each policy."""
    joint = np.tensordot(np.eye(labels.max() + 1)[labels].T * weights, laws, 1)
    apart = joint.sum(axis=0) * joint.sum(axis=2, keepdims=True)
    return xlogy(joint, np.divide(joint, apart, out=np.ones_like(joint), where=joint > 0)).sum(
        (0, 2)
    )


@pytest.mark.parametrize("seed", range(6))
def test_the_summaries_bracket_the_information(seed):
    models, rng = short_mdps(seed), np.random.default_rng(seed)
    for nodes, labels in itertools.product((0, 3, 12, 1000), (np.arange(5), np.arange(5) % 2)):
        merged, weights = MergedEpisodes.of(models, nodes), rng.dirichlet(np.full(5, 0.3))
        kept = information(merged.laws, weights, labels)
        whole = information(models.observation_laws(), weights, labels)
        assert np.all(kept <= whole + 1e-12) and np.all(whole <= kept + weights @ merged.losses)
        assert (merged.losses.max() < 1e-9) == (nodes == 1000)


def test_the_automaton_reads_each_episode_into_a_summary_of_that_law():
    models, bits = short_mdps(0), np.array(list(itertools.product(range(2), repeat=9)))
    merged = MergedEpisodes.of(models, 6)
    every = Feedback(Trajectory(bits[:, :3], bits[:, 3:6]), bits[:, 6:].astype(float))
    with jax.enable_x64(True):
        for policy in range(3):
            chances = np.exp(jax.vmap(partial(models.log_likelihood, policy))(every))
            read = np.exp(jax.vmap(partial(merged.log_likelihoods, policy))(every))
            assert not chances[~read.any(axis=1)].any()
            summaries, numbers = np.unique(read, axis=0, return_inverse=True)
            np.testing.assert_allclose(np.eye(len(summaries))[numbers].T @ chances, summaries)


def merging_all(monkeypatch, nodes):
    monkeypatch.setattr(observations, "MAX_OBSERVATIONS", 1)
    monkeypatch.setattr(MergedEpisodes, "of", partial(MergedEpisodes.of, nodes=nodes))


@slow
@pytest.mark.parametrize(
    ("models", "options"),
    [
        (short_mdps(1), {}),
        (short_mdps(2), {"infosets": [0, 0, 1, 1, 2], "error": "none"}),
        (M.hybrid_mdp(*hybrid_arrays()), {}),
    ],
)
def test_on_short_episodes_the_bracket_holds_the_exact_value(models, options, monkeypatch):
    count = len(jd.infosets(models, options.get("infosets")))
    references = np.random.default_rng(0).dirichlet(np.full(count, 0.5), (4, 1))
    solve = partial(jd.dig_dec, models, ETAS, references, **options)
    exact = solve()
    with monkeypatch.context() as patch:
        merging_all(patch, 3)
        with pytest.warns(jd.ConvergenceWarning, match="summaries lose"):
            coarse = solve()
    merging_all(monkeypatch, 2000)
    fine = solve()
    for found in (coarse, fine):
        assert found.covers == "listed policies, by merged episodes"
        assert np.all(found.lower <= exact.upper) and np.all(exact.lower <= found.upper)
    assert fine.converged.all() and not coarse.converged.all()


@slow
def test_the_river_gets_a_narrow_bracket_and_the_lakes_a_closed_one():
    river, lakes = classes().values()
    assert jd.dig_dec(river, [1, 10], "uniform", rtol=0.1).converged.all()
    assert jd.dig_dec(lakes, [1, 10], "uniform").converged.all()
    with pytest.raises(ValueError, match="merge episodes"):
        jd.pure.dig_dec_tables(lakes).at(lakes)


@slow
@pytest.mark.filterwarnings("ignore::jaxdec.ConvergenceWarning")
def test_the_worst_case_holds_the_exact_one(monkeypatch):
    exact = jd.worst_case_dig_dec(short_mdps(1), 3, steps=10, starts=2)
    merging_all(monkeypatch, 3)
    found = jd.worst_case_dig_dec(short_mdps(1), 3, steps=10, starts=2)
    assert found.lower <= jd.dig_dec(short_mdps(1), 3, found.reference).upper
    assert exact.lower <= found.upper and found.covers.endswith("merged episodes")


@slow
@pytest.mark.parametrize("number", range(2))
def test_the_learner_learns_long_episodes(number):
    models = list(classes().values())[number]
    given = models, np.arange(8), 150, 8
    runs, blind = (jd.run(each, *given) for each in (DigDEC(3, "none"), jd.learners.Uniform()))
    assert runs.covers == "merged episodes" and runs.converged.all()
    late = (each.regret[:, -1] - each.regret[:, 99] for each in (runs, blind))
    assert next(late).mean() < 0.02 * next(late).mean()


def test_a_subclass_with_another_law_is_not_merged():
    class Blind(jd.pure.TabularMDP):
        def observation_log_likelihood(self, policy, observation):
            return np.zeros(len(self))

    with pytest.raises(ValueError, match="the limit for this class"):
        jd.dig_dec(Blind(**vars(M.river_swim(2))), 1, "uniform")

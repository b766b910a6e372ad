"""The engine that a GPU uses. On a CPU, `vectorise=True` selects it."""

import signal
import threading
import time

import jax
import jax.extend
import jax.numpy as jnp
import numpy as np
import pytest

import jaxdec as jd
from jaxdec.core.batching import Plan
from jaxdec.results.recorder import Recorder
from jaxdec.runs import engine as pools
from jaxdec.runs.segment import Segment
from jaxdec.solvers import solve
from jaxdec.storage.journal import Journal
from tests.support import continuous, streams
from tests.support.classes import bandit_means, finite_arrays, mdp_arrays
from tests.support.command import output_of
from tests.support.comparing import assert_agree, assert_identical
from tests.support.oracles import (
    assert_brackets,
    bandit_dec,
    finite_divergence,
    game_value,
    regrets,
)
from tests.support.processes import finish, start

MEANS = bandit_means()
MODELS = jd.models.bernoulli_bandit(MEANS)
E2D = jd.learners.E2D


def both(learner, models=MODELS, truth=None, rounds=100, seeds=5, **options):
    arguments = learner, models, truth, rounds, seeds
    return [jd.run(*arguments, vectorise=vectorise, **options) for vectorise in (True, False)]


@pytest.fixture
def calls(monkeypatch):
    """The segment, the shared arguments and the tasks of each compiled call of the engine."""
    found, apply = [], Plan.apply

    def noting(plan, function, shared, tasks, *counts):
        if isinstance(function, Segment) and function.vectorised:
            found.append((function, shared, jax.device_get(tasks)))
        return apply(plan, function, shared, tasks, *counts)

    monkeypatch.setattr(Plan, "apply", noting)
    return found


@pytest.mark.slow
@pytest.mark.parametrize(
    ("learner", "models"),
    [
        (E2D([3, 30]), MODELS),
        (jd.learners.AnytimeE2D(), MODELS),
        (E2D(10), jd.models.tabular_mdp(*mdp_arrays())),
    ],
    ids=["E2D", "AnytimeE2D", "MDP"],
)
def test_every_field_agrees_with_seeds_played_in_turn(learner, models, calls):
    runs, wanted = both(learner, models, record=["p", "posterior", "gamma"], record_every=7)
    assert calls and all(segment.staged for segment, *_ in calls)
    assert_agree(runs, wanted)
    for name in ("p", "posterior", "gamma", "output", "suboptimality", "estimation_error"):
        if getattr(wanted, name) is not None:
            np.testing.assert_allclose(getattr(runs, name), getattr(wanted, name), atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize(
    "learner",
    [jd.learners.ThompsonSampling(), jd.learners.UCB(), jd.learners.MOPS(10), jd.learners.OMLE()],
)
def test_learners_that_solve_no_game_agree(learner):
    runs, wanted = both(learner, jd.models.finite(*finite_arrays()))
    np.testing.assert_array_equal(runs.played, wanted.played)
    np.testing.assert_allclose(runs.regret, wanted.regret, atol=1e-12)
    assert runs.upper is None and runs.converged.all() and not runs.duality_gap.any()
    if wanted.estimation_error is not None:
        np.testing.assert_allclose(runs.estimation_error, wanted.estimation_error, atol=1e-14)


def finite_dec(probs, rewards, gamma, weights, divergence, mixture, pac):
    losses = regrets((probs * rewards).sum(-1))
    penalty = gamma * finite_divergence(probs, rewards, weights, divergence, mixture)
    if pac:
        return game_value(np.hstack([-penalty, losses]), [losses.shape[1]] * 2)
    return game_value(losses - penalty)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("divergence", "mixture", "pac"),
    [
        ("rl", False, True),
        ("rl", True, False),
        ("hellinger", False, False),
        ("hellinger", True, True),
    ],
)
@pytest.mark.parametrize("family", ["finite", "bandit"])
def test_a_batch_of_decs_from_shared_tables(family, divergence, mixture, pac, monkeypatch):
    probs, rewards = finite_arrays()
    models = jd.models.finite(probs, rewards)
    if family == "bandit":
        models, probs, rewards = MODELS, np.ones((*MEANS.shape, 1)), MEANS[..., None]
    problems, apply = [], Plan.apply
    monkeypatch.setattr(Plan, "apply", lambda *given: problems.append(given[2][0]) or apply(*given))
    gammas, size = np.array([0.5, 20, 1e3]), len(probs)
    references = np.vstack([np.eye(size)[0], np.random.default_rng(0).dirichlet(np.ones(size), 2)])
    goal = jd.goals.PAC() if pac else jd.goals.Regret()
    found = jd.dec(models, gammas[:, None], references, goal, divergence, mixture, vectorise=True)
    wanted = [
        [
            finite_dec(probs, rewards, gamma, weights, divergence, mixture, pac)
            for weights in references
        ]
        for gamma in gammas
    ]
    assert_brackets(found, np.array(wanted), slack=1e-8)
    assert problems and all(problem.fast_form is not None for problem in problems)


@pytest.mark.slow
def test_what_shared_tables_cannot_certify_gets_the_plain_ones():
    close = np.array([[0.1, 0.9], [0.9, 0.1], [0.9 - 1e-6, 0.1 + 1e-6]])
    models, gammas = jd.models.bernoulli_bandit(close), [1.0, 1e6]
    found, wanted = (
        jd.dec(models, gammas, 1, atol=1e-10, vectorise=flag) for flag in (True, False)
    )
    assert found.converged.all()
    np.testing.assert_allclose(found.value, wanted.value, atol=2e-10)


@pytest.mark.slow
def test_a_subclass_with_its_own_divergence_shares_no_tables():
    class Doubled(jd.pure.BernoulliBandit):
        def rl_divergence(self, others, weights, *, mixture):
            return 2 * super().rl_divergence(others, weights, mixture=mixture)

    found = jd.dec(Doubled(MEANS), [1, 2], 0, vectorise=True)
    assert_brackets(found, [bandit_dec(MEANS, gamma, np.eye(5)[0]) for gamma in (2, 4)])


@pytest.mark.slow
@pytest.mark.parametrize("solver", ["auto", "mirror_descent"])
def test_each_rounds_bracket_holds_its_dec(solver, calls):
    probs, rewards = finite_arrays()
    learner = E2D(20, goal=jd.goals.PAC(), solver=solver, max_steps=5000)
    runs = jd.run(
        learner, jd.models.finite(probs, rewards), None, 12, 2, None, "posterior", vectorise=True
    )
    posteriors = runs.posterior.reshape(24, -1)
    wanted = [finite_dec(probs, rewards, 20, weights, "rl", False, True) for weights in posteriors]
    assert_brackets(runs, np.reshape(wanted, (2, 12)))
    assert all(segment.staged for segment, *_ in calls)


@pytest.mark.slow
def test_a_seeds_bits_depend_on_neither_slot_nor_neighbours_nor_thinning():
    many = jd.run(E2D([3, 30]), MODELS, None, 100, 90, record=["p"], vectorise=True)
    few = jd.run(E2D(30), MODELS, None, 100, [89, 3, 41], None, ["p"], 25, vectorise=True)
    for name in ("p", "lower", "upper", "regret", "estimation_error"):
        wanted = getattr(many, name)[1, [89, 3, 41], 24::25]
        np.testing.assert_array_equal(getattr(few, name), wanted)
    widest = many.duality_gap[1, [89, 3, 41]].reshape(3, 4, 25).max(axis=-1)
    np.testing.assert_array_equal(few.duality_gap, widest)


def steps(jaxpr):
    """The steps that a card would take. A choice by platform is made when compiling."""
    for step in jaxpr.eqns:
        if platforms := step.params.get("branches_platforms"):
            yield from steps(step.params["branches"][platforms.index(None)].jaxpr)
            continue
        yield step
        for inner in jax.extend.core.jaxprs_in_params(step.params):
            yield from steps(inner)


def traced_segment(learner, models, monkeypatch):
    """Its width, and its steps."""

    class Traced(Exception):
        pass

    def tracing(plan, segment, shared, tasks, *counts):
        if not isinstance(segment, Segment):
            return apply(plan, segment, shared, tasks, *counts)
        whole = jax.vmap(segment, (None, 0))
        raise Traced(plan.group_size, jax.make_jaxpr(whole)(shared, tasks).jaxpr)

    apply = Plan.apply
    monkeypatch.setattr(Plan, "apply", tracing)
    with pytest.raises(Traced) as caught:
        jd.run(learner, models, None, 1, 1, vectorise=True)
    width, jaxpr = caught.value.args
    return width, list(steps(jaxpr))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("learner", "build"),
    [
        (jd.learners.TiltedE2D(), lambda: MODELS),
        (jd.learners.TiltedE2D(), continuous.beta),
        (jd.learners.TiltedE2D(), continuous.linear),
        (jd.learners.TabularE2D(), lambda: jd.models.unknown_mdp(2, 2, 3)),
        (jd.learners.ThompsonSampling(), lambda: jd.models.unknown_mdp(2, 2, 3)),
        (jd.learners.SquareCB(), streams.wedges),
    ],
)
def test_no_loop_of_a_recommended_learner_returns_to_the_host(learner, build, monkeypatch, float64):
    _, taken = traced_segment(learner, build(), monkeypatch)
    assert {"while", "cond", "scan"} & {step.primitive.name for step in taken} == {"scan"}


@pytest.mark.parametrize(
    "learner", [E2D(10), jd.learners.AnytimeE2D(), jd.learners.ThompsonSampling()]
)
def test_a_segment_has_fixed_loops_and_no_table_for_each_seed(learner, monkeypatch, float64):
    means = np.random.default_rng(0).uniform(size=(2003, 4))
    width, taken = traced_segment(learner, jd.models.bernoulli_bandit(means), monkeypatch)
    assert not {"while", "cond"} & {step.primitive.name for step in taken}
    sizes = [result.aval.size for step in taken for result in step.outvars]
    assert width * len(means) <= max(sizes) < width * means.size


@pytest.mark.slow
def test_a_finished_seeds_place_goes_to_a_waiting_one(calls, monkeypatch):
    monkeypatch.setattr("jaxdec.core.batching.available_cores", lambda: 1)
    monkeypatch.setattr("jaxdec.core.batching.MAX_ACCELERATOR_TASKS", 16)
    jd.run(E2D(10), MODELS, None, 300, 50, vectorise=True)
    busy = [np.sum(stop > first) for *_, (_, first, stop) in calls]
    assert busy[:-2] == [16] * (len(busy) - 2)
    assert any(np.ptp(first[stop > first]) for *_, (_, first, stop) in calls)


@pytest.mark.slow
def test_rounds_that_are_not_recorded_stay_on_the_device(monkeypatch):
    fetched, add = [], Recorder.add

    def noting(recorder, tasks, before, after, fields):
        fetched.append(fields.table.shape[1])
        add(recorder, tasks, before, after, fields)

    monkeypatch.setattr(Recorder, "add", noting)
    jd.run(E2D(10), MODELS, None, 600, 5, record_every=100, vectorise=True)
    assert set(fetched) == {2} and len(fetched) < 30


class Unlucky(E2D):
    """At a large gamma, its quick variant runs out of pivots now and then."""

    def without_fallback(self):
        steps = 1 + 1000 * (self.gamma < 10)
        return self.replace(solver=solve.WithoutFallback("auto"), max_steps=steps)


@pytest.mark.slow
def test_only_the_seeds_that_need_it_get_the_fallback(calls):
    runs = jd.run(Unlucky([1e-3, 30]), MODELS, None, 100, 4, vectorise=True)
    slow = [tasks for segment, _, tasks in calls if not segment.skip_fallback]
    gammas = [slot.task.parameters[-1][stop > first] for slot, first, stop in slow]
    assert set(np.concatenate(gammas)) == {30}
    assert_agree(runs, jd.run(E2D([1e-3, 30]), MODELS, None, 100, 4, vectorise=False))


@pytest.mark.slow
def test_a_seed_that_is_ruled_out_stops_alone():
    models = jd.models.bernoulli_bandit(np.pad(MEANS[:, :3], ((0, 0), (0, 1)), constant_values=1))
    truth = jd.models.bernoulli_bandit([[0.5, 0.5, 0.5, 0.95]])
    with pytest.warns(jd.RuledOutWarning):
        runs, wanted = both(E2D(0.1), models, truth, rounds=20, seeds=12, record_every=3)
    assert 0 < np.mean(runs.failed_at > 0) < 1
    for name in ("failed_at", "played", "converged"):
        np.testing.assert_array_equal(getattr(runs, name), getattr(wanted, name))
    np.testing.assert_allclose(runs.regret, wanted.regret, atol=1e-9)


class Improper(jd.learners.Uniform):
    level: float

    def act(self, context, state):
        p = jnp.full(4, self.level)
        return jd.learners.Decision(p, p), state


@pytest.mark.slow
@pytest.mark.parametrize("vectorise", [False, True])
def test_a_p_that_is_no_distribution_is_refused(vectorise):
    for level in (0.001, -1.0, np.nan):
        with pytest.raises(ValueError, match="p in round 1 is not a distribution"):
            jd.run(Improper(level), MODELS, 0, 5, 2, vectorise=vectorise)


@pytest.mark.slow
@pytest.mark.parametrize("resumes_batched", [True, False])
def test_either_engine_resumes_in_the_middle(resumes_batched, tmp_path, monkeypatch):
    arguments, played, add = (E2D(10), MODELS, None, 900, 5), [], Recorder.add

    def interrupting(recorder, tasks, before, after, fields):
        add(recorder, tasks, before, after, fields)
        played.append(before.min())
        if len(played) == 3:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            time.sleep(0.5)

    monkeypatch.setattr(Recorder, "add", interrupting)
    with pytest.raises(KeyboardInterrupt):
        jd.run(*arguments, record_every=7, out=tmp_path, vectorise=True)
    stopped = len(played)
    resumed = jd.run(*arguments, record_every=7, out=tmp_path, vectorise=resumes_batched)
    assert all(played[stopped:])
    whole = jd.run(*arguments, record_every=7, vectorise=True)
    (assert_identical if resumes_batched else assert_agree)(resumed, whole)


@pytest.mark.slow
def test_a_ruled_out_seed_that_was_saved_unfinished_stays_as_it_was(tmp_path, monkeypatch):
    def as_earlier_releases_saved_it(journal):
        journal._recorder.done[0] = 3
        raise InterruptedError

    never = jd.models.bernoulli_bandit(np.zeros((1, 4)))
    arguments = jd.learners.ThompsonSampling(), jd.models.bernoulli_bandit(np.ones((5, 4))), never
    with monkeypatch.context() as patch, pytest.raises(InterruptedError):
        patch.setattr(Journal, "save_if_due", as_earlier_releases_saved_it)
        jd.run(*arguments, 2000, 1, out=tmp_path, vectorise=False)
    with pytest.warns(jd.RuledOutWarning):
        runs = jd.run(*arguments, 2000, 1, out=tmp_path, vectorise=True)
    assert runs.failed_at == 1 and np.isnan(runs.regret[0, 1:]).all()


def share_out_seeds(out):
    assert len(jax.devices()) == 2 and pools.POOL_WIDTHS * 16 < 150
    jd.run(Unlucky(30), MODELS, None, 40, 150, device="all", out=out, vectorise=True)


@pytest.mark.slow
def test_several_devices(tmp_path):
    code = f"import sys, {__name__} as tests; tests.share_out_seeds(sys.argv[1])"
    finish(start(code, tmp_path, JAX_NUM_CPU_DEVICES="2", JAX_PLATFORMS="cpu"))
    assert_agree(jd.load(tmp_path), jd.run(E2D(30), MODELS, None, 40, 150, vectorise=False))


def test_the_command_line_selects_it(tmp_path, calls):
    np.save(tmp_path / "means.npy", MEANS)
    (path := tmp_path / "run.toml").write_text(
        "rounds = 20\nseeds = 3\nvectorise = true\n"
        '[models]\nfile = "means.npy"\n[[learners]]\nkind = "E2D"\ngamma = 10'
    )
    output_of("run", path, "--out", tmp_path / "out")
    assert calls and jd.load(tmp_path / "out")["E2D"].converged.all()

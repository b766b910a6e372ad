"""DECs from a few exact rows, against the whole table of divergences."""

import jax
import numpy as np
import pytest

import jaxdec as jd
from jaxdec.complexity import large_mdps as host
from jaxdec.objectives.large_mdps import dec as bounding
from jaxdec.objectives.large_mdps.factor import Factor
from tests.support.oracles import game_value

SIZE, STEPS, STATES = 600, 4, 3
POLICIES = np.random.default_rng(0).dirichlet([0.5, 0.5], (5, STEPS, STATES))
GOALS = {"regret": jd.goals.Regret(), "pac": jd.goals.PAC()}


@pytest.fixture(autouse=True)
def bounded_at_any_size(monkeypatch):
    """Programs are compiled for a shape, so no other test may use these with a DEC learner."""
    monkeypatch.setattr(bounding, "MIN_WORK", 0)


def mdps(kind):
    """Mixtures of three MDPs, first laws included; copies of ten; or unrelated MDPs."""
    rng = np.random.default_rng(1)
    mixing = {
        "mixtures": rng.dirichlet(np.ones(3), SIZE),
        "copies": np.resize(np.eye(10), (SIZE, 10)),
        "unrelated": np.eye(SIZE),
    }[kind]
    count = mixing.shape[1]
    moves = rng.dirichlet(np.full(STATES, 0.1), (count, STEPS - 1, STATES, 2))
    parts = (
        moves,
        rng.dirichlet(np.ones(STATES), count),
        rng.uniform(size=(count, STEPS, STATES, 2)) / STEPS,
    )
    return jd.models.tabular_mdp(*(np.tensordot(mixing, part, 1) for part in parts), POLICIES)


def references():
    """Uniform, concentrated with no zeros, and without half of the models."""
    rng = np.random.default_rng(2)
    weights = np.stack([np.ones(SIZE), np.exp(8 * rng.normal(size=SIZE)), np.arange(SIZE) % 2])
    return weights / weights.sum(axis=1, keepdims=True)


def table_of(models, weights, divergence="rl"):
    with jax.enable_x64(True):
        return np.asarray(
            getattr(models, f"{divergence}_divergence")(models, weights, mixture=False)
        )


def exact_dec(models, table, gamma, goal="regret", members=slice(None)):
    gaps = (models.values.max(axis=1, keepdims=True) - models.values)[members]
    if goal == "regret":
        return game_value(gaps - gamma * table[members])
    return game_value(np.hstack([-gamma * table[members], gaps]), (len(POLICIES),) * 2)


@pytest.fixture
def compared(monkeypatch):
    """How many models each solve from the host has compared so far."""
    counts, improved = [], host._improved

    def counting(*arguments):
        attempt = improved(*arguments)
        counts.append(int(attempt.known.is_compared.sum()))
        return attempt

    monkeypatch.setattr(host, "_improved", counting)
    return counts


@pytest.mark.slow
@pytest.mark.parametrize("divergence", ["rl", "hellinger"])
@pytest.mark.parametrize("goal", ["regret", "pac"])
def test_the_bracket_closes_on_the_whole_tables_value(goal, divergence, compared):
    for kind in ("mixtures", "copies", "unrelated"):
        models, gammas = mdps(kind), [0.05, 2, 1000]
        for weights in references():
            found = jd.dec(models, gammas, weights, GOALS[goal], divergence)
            table = table_of(models, weights, divergence)
            exact = np.array([exact_dec(models, table, gamma, goal) for gamma in gammas])
            slack = 1e-9 * np.maximum(gammas, 1)
            assert found.converged.all() and found.covers == "listed policies"
            assert np.all((found.lower - slack <= exact) & (exact <= found.upper + slack))
            assert compared[-1] <= (1.07 * np.count_nonzero(weights) if kind == "unrelated" else 80)


@pytest.mark.slow
def test_a_batch_of_references_shares_a_factor_or_a_table(compared):
    for kind in ("mixtures", "unrelated"):
        models = mdps(kind)
        found = jd.dec(models, [[2], [30]], references())
        for (row, column), value in np.ndenumerate(found.value):
            table = table_of(models, references()[column])
            assert value == pytest.approx(
                exact_dec(models, table, (2, 30)[row]), rel=2e-7, abs=2e-7
            )
    assert compared[-6:] == [SIZE] * 6


@pytest.mark.parametrize("shortfall", [0, 6e-8])
def test_the_factor_brackets_every_distance_even_if_rows_do_not_sum_to_one(shortfall, float64):
    models, weights = mdps("copies"), references()[1]
    scales = 1 - shortfall * np.random.default_rng(0).uniform(size=(SIZE, 1, 1, 1, 1))
    models = models.replace(transitions=scales * models.transitions).prepare()
    distances = jax.jit(lambda weights: models.mean_hellinger(models, weights, rewards=False))
    exact, factor, add = distances(weights), Factor.empty(models), jax.jit(Factor.with_pivot)
    for model in range(70):  # past the class's rank, and past the factor's room
        factor = add(factor, model, distances(np.eye(SIZE)[model]))
        least, most = jax.jit(Factor.summed_distances)(factor, weights)
        assert np.all((least <= exact) & (exact <= most))
    assert (most - least).max() < (1e-2 if shortfall else 1e-9)


@pytest.mark.slow
def test_a_bracket_that_misses_its_tolerance_says_so():
    models = mdps("mixtures")
    with pytest.warns(jd.ConvergenceWarning):
        found = jd.dec(models, 2, "uniform", atol=1e-18)
    assert not found.converged and found.duality_gap < 1e-9


def test_what_the_factor_cannot_bound_keeps_the_whole_table():
    class Doubled(jd.pure.TabularMDP):
        def rl_divergence(self, others, weights, *, mixture):
            return 2 * super().rl_divergence(others, weights, mixture=mixture)

    models, goal = mdps("mixtures"), GOALS["regret"]
    doubled = Doubled(models.transitions, models.initial, models.rewards, models.policies)
    assert bounding.is_worth_bounding(models, goal, "rl", False, SIZE)
    for arguments in (
        (models, goal, "rl", True, SIZE),
        (models, goal, "rl", False, 10),
        (models, goal, Doubled.rl_divergence, False, SIZE),
        (models, jd.goals.ModelEstimation(), "rl", False, SIZE),
        (doubled, goal, "rl", False, SIZE),
    ):
        assert not bounding.is_worth_bounding(*arguments)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "has_table", "vectorise"),
    [("regret", False, False), ("pac", True, False), ("anytime", False, True)],
)
def test_every_round_is_certified_on_the_true_game(name, has_table, vectorise, monkeypatch):
    if not has_table:
        monkeypatch.setattr(bounding, "is_tabulated", lambda *_: False)
    goal = "pac" if name == "pac" else "regret"
    anytime = jd.learners.AnytimeE2D(delta=0.5)
    learner = anytime if name == "anytime" else jd.learners.E2D(30, goal=GOALS[goal])
    record = ["posterior", "gamma"] if name == "anytime" else ["posterior"]
    for models in (mdps("mixtures"), mdps("unrelated")):
        runs = jd.run(learner, models, 3, 30, 2, record=record, vectorise=vectorise, device="cpu")
        assert runs.converged.all()
        for number in (0, 1, 7, 29):
            weights, gamma, members = runs.posterior[1, number], 30, slice(None)
            table = table_of(models, weights)
            if name == "anytime":
                gamma, members = runs.gamma[1, number], weights > 0.5 / SIZE / (1 + number / 500)
            exact = exact_dec(models, table, gamma, goal, members)
            slack = 1e-9 * max(gamma, 1)
            assert runs.lower[1, number] - slack <= exact <= runs.upper[1, number] + slack
            if name == "anytime":
                totals = [
                    max(exact_dec(models, table, other, goal, members), 0)
                    + other * 0.01 / (number + 1)
                    for other in gamma * 2.0 ** np.array([0, -1, -0.5, 0.5, 1])
                    if other >= 0.25
                ]
                assert totals[0] <= 1.011 * min(totals)


@pytest.mark.slow
def test_long_work_shows_progress(monkeypatch, capsys):
    shown = host.progress_bar
    monkeypatch.setattr(host, "progress_bar", lambda *given, unit: shown(*given, True, unit=unit))
    jd.dec(mdps("unrelated"), 2, "uniform")
    assert "/600" in capsys.readouterr().err

"""The manual's table of families against goals, cell by cell."""

import functools
import re
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxdec as jd
from jaxdec.cli.builders import build_models
from jaxdec.models.episodic.base import Episodic
from jaxdec.storage.fingerprint import fingerprint
from tests.models import family_oracles
from tests.support import oracles
from tests.support.classes import mdp_arrays
from tests.support.command import error_of, output_of

ROOT = Path(__file__).parents[2]
PAGE = next(ROOT.glob("docs/**/families.md")).read_text(encoding="utf-8")
ROWS = re.findall(r"^\| \[.*\| `(\w+)` \| ((?:(?:yes|no) \| ){5})", PAGE, re.MULTILINE)
GOALS = ("Regret", "PAC", "RewardFree", "ModelEstimation", "Preference")
CELLS = [
    (name, *cell) for name, cells in ROWS for cell in zip(GOALS, cells.split(" | "), strict=False)
]

GAMMAS = [0.01, 1]

# Equal shapes share compiled programs.
TRANSITIONS, _, REWARDS, POLICIES = mdp_arrays()
SIZE, MDP, KNOWN = (
    {"size": 3},
    {"size": 3, "states": 2},
    {"initial": [1, 0], "rewards": REWARDS[0, 0], "horizon": 3},
)
MIXED = np.stack([TRANSITIONS[1, 0], TRANSITIONS[2, 0]], axis=-1)
ARMS = np.random.default_rng(0).uniform(size=(8, 2))
TARGETS = np.array([[0, 0], [1, -1]])
ARGUMENTS = {
    "linear_bandit": {"thetas": [[0.9, 0], [0, 0.9], [0.4, 0.5]], "features": ARMS},
    "random_glm_bandit": SIZE | {"dimension": 2},
    "bandit_cover": {
        "low": -1,
        "high": 1,
        "resolution": [1, 3],
        "features": ARMS,
        "link": "logistic",
    },
    "river_swim": MDP | {"horizon": 3},
    "random_linear_mixture_mdp": MDP,
    "random_linear_mdp": MDP,
    "random_low_rank_mdp": MDP,
    "random_exponential_family_mdp": MDP,
    "random_nonlinear_control": SIZE | {"samples": 32},
    "random_partial_monitoring": SIZE | {"seed": 1},
    "tabular_cover": KNOWN
    | {"template": [[[np.nan] * 2, [0.5] * 2], [[0.5] * 2] * 2], "resolution": 3},
    "linear_mixture_cover": KNOWN | {"features": MIXED, "low": 0, "high": 1, "resolution": 3},
}


@functools.cache
def built_in_python(name):
    models = getattr(jd.models, name)(**ARGUMENTS.get(name, SIZE))
    return models.build() if name.endswith("cover") else models


def example(name):
    models = built_in_python(name)
    fitting = isinstance(models, jd.pure.TabularMDP) and models.layout == POLICIES.shape[1:]
    return models.with_policies(POLICIES) if fitting else models


def near_target(target, state, action):
    return jnp.exp(-((state - target) ** 2).sum())


def goal_for(name, models):
    if name != "RewardFree":
        return getattr(jd.goals, name)()
    if isinstance(models, jd.models.NonlinearControl):
        return jd.goals.RewardFree(TARGETS, reward=near_target)
    layout = models.layout if isinstance(models, Episodic) else (1, 1, 2)
    return jd.goals.RewardFree(np.random.default_rng(0).uniform(size=(2, *layout)) / layout[0])


def test_the_table_is_read_whole():
    assert len(CELLS) == 16 * 5


@pytest.mark.slow
@pytest.mark.parametrize(("family", "goal", "supported"), CELLS)
def test_a_cell(family, goal, supported):
    models = example(family)
    goal = goal_for(goal, models)
    if supported == "no":
        with pytest.raises(
            ValueError, match=f"goal {type(goal).__name__} (needs|cannot).*(:|since)"
        ):
            jd.dec(models, 1, 0, goal)
        return
    found = jd.dec(models, GAMMAS, 0, goal, policies="listed")
    oracle = functools.partial(family_oracles.dec, goal, models, found.policies)
    wanted = [oracle(gamma, np.eye(len(models))[0]) for gamma in GAMMAS]
    if found.standard_error is not None:
        # The bracket is wide by design, and `value` is that of the estimates.
        np.testing.assert_allclose(found.value, wanted, atol=1e-7)
        assert np.all((found.lower <= found.value) & (found.value <= found.upper))
        # Another shape of batch would compile the standard error again, and this value is not zero.
        assert found.value[0] > found.value[1] + 1e-6
        return
    # At a point mass the reference itself is a row, and more gamma only lowers the payoffs.
    assert found.converged.all() and found.upper[1] >= -1e-12 and found.lower[1] <= found.upper[0]
    oracles.assert_brackets(found, wanted)

    # That value is often zero. At unequal weights every pair of models counts. These are solved one
    # gamma at a time, since a batch at a dense reference would compile other programs.
    weights = np.arange(1, len(models) + 1)
    weights = weights / weights.sum()
    wanted = [oracle(gamma, weights) for gamma in GAMMAS]
    for gamma, value in zip(GAMMAS, wanted, strict=True):
        oracles.assert_brackets(jd.dec(models, gamma, weights, goal, policies="listed"), value)
    # The divergences must matter, except between contextual bandits that differ only in rewards.
    identical = (family, type(goal)) == ("random_contextual_bandit", jd.goals.RewardFree)
    assert (wanted[0] - wanted[1] > 1e-6) != identical


@pytest.mark.parametrize(
    "family",
    [
        "random_glm_bandit",
        "random_nonlinear_control",
        "random_partial_monitoring",
        "random_psr",
        "tabular_cover",
        "random_markov_game",
    ],
)
def test_the_other_learners_fit_every_supported_goal(family, float64):
    for goal in (
        goal_for(name, example(family)) for name in GOALS if (family, name, "yes") in CELLS
    ):
        models = goal.decision_class(example(family))
        options = {"goal": goal, "exploration": np.zeros(3)}
        for learner in (
            jd.learners.ThompsonSampling(goal=goal),
            jd.learners.MOPS(1, **options),
            jd.learners.OMLE(**options),
            jd.learners.Uniform(goal=goal),
        ):

            def one_round(models, learner=learner):
                context = learner.prepare(models)
                decision, state = learner.act(context, learner.init(context))
                feedback = models.sample(
                    0, decision.p.argmax(), models.draw_noise(jax.random.key(0))
                )
                return decision.p, learner.update(context, state, decision.p.argmax(), feedback)

            assert jax.eval_shape(one_round, jax.device_put(models))[0].shape == models.shape[1:]


@pytest.mark.slow
def test_dig_dec_learns_a_pomdp_as_one_step():
    models = jd.models.tiger(2, accuracies=[0.5, 1])
    runs = jd.run(jd.learners.DigDEC(1, batch=10), models, 1, 4000, 1, record_every=1000)
    assert runs.converged.all() and np.diff(runs.regret[0])[-1] < 0.01 < runs.regret[0, 0]


@pytest.mark.slow
@pytest.mark.parametrize("family", [name for name, _ in ROWS])
def test_toml_settings_build_what_python_does(family, tmp_path):
    np.savez(tmp_path / "given.npz", **ARGUMENTS.get(family, SIZE))
    built = build_models({"kind": family, "file": "given.npz"}, tmp_path)
    assert fingerprint(built) == fingerprint(built_in_python(family))


def test_a_game_a_cover_and_control_from_files(tmp_path, capsys):
    rewards = np.random.default_rng(0).uniform(size=(3, 2, 2, 2, 2)) / 2
    np.savez(
        tmp_path / "game.npz",
        transitions=np.full((3, 2, 2, 2, 2), 0.5),
        initial=[1, 0],
        rewards=rewards,
    )
    tables = {
        "game": 'kind = "markov_game"\nfile = "game.npz"\nhorizon = 2',
        "cover": 'kind = "tabular_cover"\ntemplate = [[[nan, nan]], [[nan, nan]]]\n'
        "initial = [1, 0]\nresolution = 1000000\nhorizon = 2",
        "control": 'kind = "random_nonlinear_control"\nsize = 3\nsamples = 32',
    }
    for name, text in tables.items():
        (tmp_path / f"{name}.toml").write_text(f"[models]\n{text}")
    assert "players has a value" in error_of("dec", tmp_path / "game.toml", "--gamma", 1)
    assert "Lower resolution" in error_of("dec", tmp_path / "cover.toml", "--gamma", 1)
    assert "The cover has 1,000,000,000,000 models" in capsys.readouterr().err
    assert "standard error" in output_of("dec", tmp_path / "control.toml", "--gamma", "0.01,1")

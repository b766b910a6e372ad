"""States are restored by the names of their arrays, or not at all."""

import json
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxdec as jd
from jaxdec.learners import baselines
from jaxdec.storage import files, format_2, names, states
from tests.samples.catalogue import SAMPLES, bandit, run
from tests.samples.record import interrupt
from tests.storage.test_samples import Archive, edit_archive


class Swapped(NamedTuple):
    totals: jax.Array
    plays: jax.Array


Swapped.__module__ = baselines.__name__


@pytest.mark.slow
@pytest.mark.parametrize("version", [2, 3])  # those that hold this sample
def test_an_agent_plays_on_after_its_states_fields_are_swapped(version, tmp_path, monkeypatch):
    def init(self, context, prior=None):
        return Swapped(context.zeros, context.zeros)

    archive = Archive(version, tmp_path)
    # A class of its own, so that JAX traces the new method.
    kind = type("UCB", (jd.learners.UCB,), {"init": init})
    monkeypatch.setitem(names.CLASSES, kind, "UCB")
    agent = jd.Agent.load(archive.root / "UCB" / "agent.npz", kind(), archive.models("UCB"))
    state = agent._experience.now.learned.state
    assert isinstance(state, Swapped)
    totals, plays = map(np.asarray, state)
    assert plays.sum() == agent.round > totals.sum()
    np.testing.assert_array_equal(agent.decision.p, archive.expected("UCB", "agent.")["p"])


def test_leaves_are_named_by_their_paths():
    decision = jd.learners.Decision(0, 1, gamma=2)
    tree = {"a.b": [decision, None], "a": Swapped(3, (4,))}
    assert list(states.named_leaves(tree).items()) == [
        ("['a'].totals", 3),
        ("['a'].plays[0]", 4),
        ("['a.b'][0].p", 0),
        ("['a.b'][0].output", 1),
        ("['a.b'][0].gamma", 2),
    ]
    assert format_2.leaf_names(Swapped(0, 1), 2) == [".plays", ".totals"]
    assert format_2.leaf_names(Swapped(0, 1), 3) == ["[0]", "[1]", "[2]"]


def counter(blank):
    class Counter(jd.learners.Learner):
        def init(self, context, prior=None):
            return blank

        def act(self, context, state):
            return jd.learners.Decision(*[jnp.full(4, 0.25)] * 2), state

        def update(self, context, state, policy, feedback):
            return state

    return Counter()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("blank", "reason"),
    [
        ({"m": np.zeros(2)}, r"state\['m'\] is absent there, and float64\[2\] here"),
        ({"n": np.zeros(3)}, r"state\['n'\] is float64\[2\] there, and float64\[3\] here"),
        ({}, r"state\['n'\] is float64\[2\] there, and absent here"),
    ],
)
def test_an_agent_whose_state_does_not_fit_is_refused(blank, reason, tmp_path):
    jd.Agent(counter({"n": np.zeros(2)}), bandit()).save(tmp_path / "agent.npz")
    with pytest.raises(ValueError, match=rf"agent\.npz does not fit.*{reason}"):
        jd.Agent.load(tmp_path / "agent.npz", counter(blank), bandit())


def edit_header(path, change):
    def rewrite(arrays):
        change(header := json.loads(arrays["header.json"].tobytes()))
        arrays["header.json"] = np.frombuffer(json.dumps(header).encode(), np.uint8)

    edit_archive(path, rewrite)


@pytest.fixture
def checkpoint(tmp_path):
    """Of a run whose first round's regret is marked, which playing it again would undo."""
    interrupt(SAMPLES["own_learner"], bandit(), tmp_path)
    path = tmp_path / "checkpoints" / "0-of-1.npz"
    edit_archive(path, lambda arrays: arrays["runs.regret"][:, 0].fill(-7))
    return path


@pytest.mark.slow
def test_a_checkpoint_of_another_release_resumes_in_any_order(checkpoint, tmp_path, monkeypatch):
    def reverse(header):
        header["fields"]["leaves"].reverse()
        header["arrays"].reverse()

    edit_header(checkpoint, reverse)
    monkeypatch.setattr(files, "VERSION", "99.0")
    resumed, whole = (run(SAMPLES["own_learner"], bandit(), 2, out) for out in (tmp_path, None))
    assert (resumed.regret[:, 0] == -7).any()
    np.testing.assert_array_equal(resumed.regret[:, 1:], whole.regret[:, 1:])


@pytest.mark.slow
def test_a_checkpoint_that_does_not_fit_is_named_and_played_again(checkpoint, tmp_path):
    def rename(header):
        leaves = header["fields"]["leaves"]
        leaves[:] = [name.replace("wins", "draws") for name in leaves]

    edit_header(checkpoint, rename)
    with pytest.warns(UserWarning, match=r"0-of-1\.npz does not fit.*wins is absent there"):
        runs = run(SAMPLES["own_learner"], bandit(), 2, tmp_path)
    np.testing.assert_array_equal(runs.regret, run(SAMPLES["own_learner"], bandit(), 2).regret)

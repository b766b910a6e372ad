"""What a release stored still opens, resumes and takes more seeds, for every family and learner.

Only a few samples are played on, since each compiles. JAXDEC_ALL_SAMPLES=1 plays them all.
"""

import functools
import inspect
import os
import shutil
from operator import attrgetter
from pathlib import Path

import numpy as np
import pytest

import jaxdec as jd
from jaxdec.storage import directories
from tests.samples.catalogue import FAMILIES, LEARNERS, LIVE, SAMPLES, SAVED_ROUNDS, STREAMS, run
from tests.samples.record import finish_live_round, play_round, posterior_of, unpack

FORMATS = [2, 3, 4]
# Format 4 changed how code and revisions are known, so it has samples of those.
IN_FORMAT_4 = ["own_learner", "E2D-own_parts", "nonlinear_control", "function_stream", "AnytimeE2D"]
IN_FORMAT_4 += ["AnytimeE2D-continuous", *(name for name in SAMPLES if SAMPLES[name].since == 4)]
# Earlier formats hold these from before a mend to their rule.
MENDED = ["AnytimeE2D", "AnytimeE2D-continuous", "function_stream"]
PLAYED = ["E2D", "own_learner", "drawn", "Switching", "beta_bernoulli", "classification-late"]
PLAYED += ["TiltedE2D", "deep_sea_task"]
PLAYED = list(SAMPLES) if os.environ.get("JAXDEC_ALL_SAMPLES") else PLAYED


class Archive:
    def __init__(self, version, root):
        self.version, self.root = version, root
        path = Path(__file__).parents[1] / "data" / f"format-{version}" / "samples.tar.xz"
        unpack(path, root)

    def expected(self, name, prefix):
        with np.load(self.root / name / "expected.npz") as stored:
            return {k.removeprefix(prefix): stored[k] for k in stored if k.startswith(prefix)}

    def models(self, name):
        """Format 2 knows a class by its bits, so it gets those of the processor that stored it."""
        models = built(name)
        for path, stored in self.expected(name, "models.").items():
            np.testing.assert_allclose(attrgetter(path)(models), stored, rtol=0, atol=1e-11)
            models = replaced(models, path, stored) if self.version == 2 else models
        return models


@functools.cache
def built(name):
    return SAMPLES[name].models()


def replaced(record, path, value):
    field, _, rest = path.partition(".")
    return record.replace(
        **{field: replaced(getattr(record, field), rest, value) if rest else value}
    )


@pytest.fixture(scope="module")
def archives(tmp_path_factory):
    return {version: Archive(version, tmp_path_factory.mktemp("samples")) for version in FORMATS}


@pytest.fixture
def archive(archives, version):
    return archives[version]


def in_each_format(names):
    """Runs a test for each of these samples, in each format that holds it."""
    pairs = [(v, name) for v in FORMATS for name in names if SAMPLES[name].since <= v]
    pairs = [(v, name) for v, name in pairs if v < 4 or name in IN_FORMAT_4]
    return pytest.mark.parametrize(("version", "name"), pairs)


def test_every_public_part_has_a_sample():
    constructors = {name for name in jd.models.__all__ if name.islower()}
    assert constructors <= {name.partition("-")[0] for name in FAMILIES | STREAMS | LIVE}
    used = set()
    for _, learner, truth, *_ in SAMPLES.values():
        used |= set(map(type, [learner, learner.goal, getattr(learner, "estimator", None), truth]))
        used.add(type(getattr(learner, "oracle", None)))
    modules = jd.oracles, jd.learners, jd.estimators, jd.goals, jd.adversaries
    public = {getattr(module, name) for module in modules for name in module.__all__}
    unused = {kind for kind in public - used if not inspect.isabstract(kind)}
    assert unused <= {jd.learners.Decision, jd.adversaries.History}


@pytest.mark.slow
@in_each_format(SAMPLES)
def test_runs_open_whole(archive, name):
    expected = archive.expected(name, "runs.")
    for folder in ("finished", "interrupted"):
        runs = jd.load(archive.root / name / folder, partial=folder == "interrupted")
        arrays = {field for field, value in vars(runs).items() if isinstance(value, np.ndarray)}
        assert arrays >= expected.keys()
        for field, both in expected.items():
            first = both[tuple(map(slice, getattr(runs, field).shape))]
            assert first.size in (both.size, both.size // 2)
            np.testing.assert_array_equal(getattr(runs, field), first, err_msg=field)


class Recognised(Exception):
    pass


@pytest.mark.slow
@in_each_format(SAMPLES)
def test_the_same_experiment_is_recognised(archive, name, monkeypatch):
    def check_and_stop(*arguments, check=directories.check_runs):
        check(*arguments)
        raise Recognised

    monkeypatch.setattr(directories, "check_runs", check_and_stop)
    sample, models = SAMPLES[name], archive.models(name)
    is_mended = name in MENDED and archive.version < 4
    with (
        pytest.raises(ValueError, match="before a mend") if is_mended else pytest.raises(Recognised)
    ):
        run(sample, models, 3, archive.root / name / "interrupted")
    other = "UCB" if name == "Uniform" else "Uniform"
    if archive.version == 4:
        other = IN_FORMAT_4[IN_FORMAT_4.index(name) - 1]
    with pytest.raises(ValueError, match="different experiment"):
        run(sample, models, 3, archive.root / other / "interrupted")


def edit_archive(path, change):
    with np.load(path) as stored:
        arrays = dict(stored)
    change(arrays)
    np.savez(path, **arrays)


@pytest.mark.slow
@in_each_format([name for name in PLAYED if name not in MENDED])
def test_a_checkpoint_resumes_and_takes_more_seeds(archive, name, tmp_path):
    out = shutil.copytree(archive.root / name / "interrupted", tmp_path / "out")
    expected = archive.expected(name, "runs.")

    def mark(arrays):
        """A run that started over would lose this."""
        arrays["runs.regret"][arrays["done"] == SAVED_ROUNDS, 0] = -7

    edit_archive(out / "checkpoints" / "0-of-1.npz", mark)
    run(SAMPLES[name], archive.models(name), 3, out)
    runs = jd.load(out)
    assert runs.seeds.tolist() == [0, 1, 2]
    np.testing.assert_array_equal(runs.played[..., :2, :], expected["played"])
    regret = runs.regret[..., :2, :]
    marked = regret == -7
    assert marked.any()
    np.testing.assert_allclose(regret[~marked], expected["regret"][~marked], atol=1e-5)
    np.testing.assert_array_equal(
        run(SAMPLES[name], archive.models(name), 3, out).regret, runs.regret
    )
    if name.startswith("TiltedE2D"):
        assert (runs.regret[:, -1] <= runs.regret_certificate(1e-6)).all()
    else:
        with pytest.raises(ValueError, match="no regret certificate"):
            runs.regret_certificate()


@pytest.mark.slow
@in_each_format(LEARNERS)
def test_an_agent_goes_on_as_it_did(archive, name):
    path, expected = archive.root / name / "agent.npz", archive.expected(name, "agent.")
    agent = jd.Agent.load(path, SAMPLES[name].learner, archive.models(name))
    assert agent.round == SAVED_ROUNDS
    if name.startswith("TiltedE2D"):
        assert agent.regret_certificate() > 0
    elif archive.version < 4:
        with pytest.raises(ValueError, match="no regret certificate"):
            agent.regret_certificate()
    np.testing.assert_array_equal(agent.output, expected["output"])
    seen = {"posterior": posterior_of(agent), "p": agent.decision.p, "policy": play_round(agent)}
    seen |= {"next_posterior": posterior_of(agent), "next_p": agent.decision.p}
    # After a mend, it has what it learned, and decides by the new rule.
    is_mended = name == "AnytimeE2D-continuous" and archive.version < 4
    for field in {"posterior"} if is_mended else expected.keys() - {"output"}:
        tolerance = 1e-12 if field == "posterior" else 1e-5
        np.testing.assert_allclose(seen[field], expected[field], atol=tolerance, err_msg=field)


@pytest.mark.parametrize("name", LIVE)
def test_a_live_agent_takes_the_feedback_that_it_awaited(archives, name):
    archive, sample = archives[LIVE[name].since], LIVE[name]
    agent = jd.Agent.load(archive.root / name / "agent.npz", sample.learner, sample.models())
    expected = archive.expected(name, "agent.")["next_p"]
    np.testing.assert_allclose(finish_live_round(agent), expected, atol=1e-9)


@pytest.mark.parametrize(
    "name", [IN_FORMAT_4[0], *(pytest.param(n, marks=pytest.mark.slow) for n in IN_FORMAT_4[1:])]
)
def test_stored_outputs_are_those_of_this_jax_and_this_release(archives, name, tmp_path):
    out = shutil.copytree(archives[4].root / name / "finished", tmp_path / "out")
    runs = run(SAMPLES[name], archives[4].models(name), 1, out)
    np.testing.assert_array_equal(runs.played, archives[4].expected(name, "runs.")["played"][:1])


def test_an_agent_that_learned_on_a_wild_scale_keeps_it_when_saved_again(archives, tmp_path):
    name, again = "live_stream-wild", tmp_path / "agent.npz"
    given = LIVE[name].learner, LIVE[name].models()
    jd.Agent.load(archives[3].root / name / "agent.npz", *given).save(again)
    expected = archives[3].expected(name, "agent.")["next_p"]
    np.testing.assert_allclose(finish_live_round(jd.Agent.load(again, *given)), expected, atol=1e-9)

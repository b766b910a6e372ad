"""Writes the samples of the jaxdec that is imported, once for each released format.

    python -m tests.samples.record tests/data/format-N/samples.tar.xz [NAME ...]

Without names it writes them all. Samples that the archive already holds are kept as they are.
Format 2's came from commit 3ca73bf, with this folder as it was when they were added. A sample's
folder holds:

    finished/      seed 0
    interrupted/   seed 0, and a checkpoint in the middle of seed 1
    agent.npz      for the learners, an agent after some rounds
    expected.npz   an unbroken run of both seeds, the agent's next round, and the rounded arrays
"""

import shutil
import sys
import tarfile
import tempfile
from contextlib import suppress
from operator import attrgetter
from pathlib import Path
from unittest import mock

import jax
import numpy as np

import jaxdec as jd
from jaxdec.runs import engine
from jaxdec.storage.journal import Journal
from tests.samples.catalogue import LEARNERS, LIVE, ROUNDS, SAMPLES, SAVED_ROUNDS, run
from tests.support import streams


def interrupt(sample, models, out):
    def stop(journal):
        if SAVED_ROUNDS in journal._recorder.done:
            raise InterruptedError

    with (
        mock.patch.object(engine, "SEGMENT_SECONDS", 0),
        mock.patch.object(Journal, "save_if_due", stop),
        suppress(InterruptedError),
    ):
        run(sample, models, 2, out, vectorise=False)
    assert list(out.glob("checkpoints/*.npz"))


def play_round(agent):
    """Against model 1 of the agent's own class. Returns the policy that was played."""
    policy, models = agent.act(), agent.models
    if agent.decision.policies is not None:
        models = models.replace(policies=agent.policies)
    with jax.enable_x64(True):
        noise = models.draw_noise(jax.random.key(agent.round))
        observation, reward = jax.tree.map(np.asarray, _sample(models, policy, noise))
    agent.observe(observation, reward * models.reward_scale() if reward.size else None)
    return policy


def posterior_of(agent):
    """As one array, or None."""
    arrays = jax.tree.leaves(agent.posterior)
    return np.concatenate([array.ravel() for array in arrays]) if arrays else None


@jax.jit
def _sample(models, policy, noise):
    return models.sample(1, policy, noise)


def record(name, folder):
    sample = SAMPLES[name]
    models = sample.models()
    run(sample, models, 1, folder / "finished")
    interrupt(sample, models, shutil.copytree(folder / "finished", folder / "interrupted"))
    whole = vars(run(sample, models, 2))
    expected = {
        f"runs.{field}": value for field, value in whole.items() if isinstance(value, np.ndarray)
    }
    expected |= {f"models.{field}": attrgetter(field)(models) for field in sample.rounded}
    if name in LEARNERS:
        agent = jd.Agent(sample.learner, models, seed=7, rounds=ROUNDS)
        for _ in range(SAVED_ROUNDS):
            play_round(agent)
        agent.save(folder / "agent.npz")
        seen = {"posterior": posterior_of(agent), "output": agent.output}
        seen |= {"p": agent.decision.p, "policy": play_round(agent)}
        seen |= {"next_posterior": posterior_of(agent), "next_p": agent.decision.p}
        expected |= {f"agent.{field}": value for field, value in seen.items() if value is not None}
    np.savez(folder / "expected.npz", **expected)


def finish_live_round(agent):
    """Returns the distributions of the decisions that follow the one that awaits feedback."""
    agent.observe(reward=1)
    agent.act(context=streams.points()[0][:4])
    return agent.probabilities


def record_live(name, folder):
    sample, (features, labels) = LIVE[name], streams.points()
    agent = jd.Agent(sample.learner, sample.models(), seed=7, floor=0.01)
    agent.observe(reward=labels[:9] == 1, policy=np.ones(9, int), context=features[:9])
    agent.act(context=features[9])
    folder.mkdir()
    agent.save(folder / "agent.npz")
    np.savez(folder / "expected.npz", **{"agent.next_p": finish_live_round(agent)})


def unpack(source, root):
    with tarfile.open(source) as archive:
        for entry in archive:
            (target := root / entry.name).parent.mkdir(parents=True, exist_ok=True)
            target.write_bytes(archive.extractfile(entry).read())


def pack(root, target):
    with tarfile.open(target, "w:xz") as archive:
        for path in sorted(root.rglob("*.*")):
            if path.suffix != ".lock":
                entry = tarfile.TarInfo(path.relative_to(root).as_posix())
                entry.size = path.stat().st_size
                with path.open("rb") as file:
                    archive.addfile(entry, file)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as root:
        if Path(sys.argv[1]).exists():
            unpack(sys.argv[1], Path(root))
        for name in sys.argv[2:] or SAMPLES | LIVE:
            if not Path(root, name).exists():
                (record_live if name in LIVE else record)(name, Path(root, name))
        pack(Path(root), sys.argv[1])

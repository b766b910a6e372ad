"""Sweeps on a real Slurm. However a job ends, the results are those of an unbroken run."""

import re
import runpy
import subprocess
import sys
from pathlib import Path

import jax
import pytest

import jaxdec as jd
from jaxdec.cli.experiment import read_sweep
from jaxdec.runs.sweep import rounds_left
from tests.cluster.slurm import running, until
from tests.support.comparing import assert_identical
from tests.support.manual import BLOCK
from tests.support.processes import finish

pytestmark = pytest.mark.slow

GUIDE = (Path(__file__).parents[2] / "docs/guides/gpu-and-cluster.md").read_text()
FILES = {title: text for _, title, _, text in BLOCK.findall(GUIDE) if title}
MEANS, ROUNDS = [[0.7, 0.3], [0.4, 0.6]], 300_000
LONG = f"""
rounds = {ROUNDS}
seeds = 2
record_every = 1000
vectorise = false
models = {{means = {MEANS}}}
learners = [{{kind = "ThompsonSampling"}}]
"""
# While the file "slow" exists, a run dawdles, and saves nothing unless it is stopped.
DAWDLING = """
import os, pathlib, time
from jaxdec.storage.journal import Journal

def dawdle(journal):
    if pathlib.Path("slow").exists():
        if pathlib.Path("saving").exists():
            journal.save()
        pathlib.Path(f"playing-{journal._writer.number}").write_text(str(os.getpid()))
        time.sleep(0.5)

Journal.save_if_due = dawdle
"""
SUBMIT = "jaxdec submit long.toml --out out --jobs 2 --cores 1 --import dawdling"


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with running(tmp_path_factory.mktemp("slurm")) as found:
        yield found


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in (FILES | {"long.toml": LONG, "dawdling.py": DAWDLING, "slow": ""}).items():
        Path(name).write_text(text)


@pytest.fixture
def slurm(cluster):
    yield cluster
    cluster.run("scancel --user root")
    cluster.drain()


def playing(count=2):
    until(lambda: len(list(Path().glob("playing-*"))) == count)


def saved():
    """The rounds that each of two shards has saved."""
    cells = read_sweep(Path("long.toml"), {}).cells(Path("out"))
    return ROUNDS - rounds_left(cells, 2)


def assert_as_if_unbroken():
    learner, models = jd.learners.ThompsonSampling(), jd.models.bernoulli_bandit(MEANS)
    wanted = jd.run(learner, models, None, ROUNDS, 2, record_every=1000, vectorise=False)
    assert_same(jd.load("out")["ThompsonSampling"], wanted)


def assert_same(runs, wanted):
    for field in ("seeds", "regret", "played", "output"):
        assert getattr(runs, field).tobytes() == getattr(wanted, field).tobytes()


def test_the_guides_sweep_runs_grows_and_ends_in_a_figure_and_a_table(slurm):
    assert "Submitted 2 jobs" in slurm.run("sh -e submit.sh")
    parts = set(Path("results").rglob("parts/*"))
    assert "Submitted" not in slurm.run("sh -e submit.sh")
    Path("results/regret.png").unlink()
    printed = slurm.run("sh -e grow.sh")
    assert "Submitted 2 jobs" in printed and Path("results/regret.png").exists()
    assert all(name in Path("table.tex").read_text() for name in ("Mine", "Thompson", "TiltedE2D"))
    new = set(Path("results").rglob("parts/*")) - parts
    assert parts and {path.parts[1] for path in new} == {"learner-2"}
    learner = runpy.run_path("my_learners.py")["Softmax"](temperature=0.05)
    wanted = jd.run(learner, jd.models.revealing_bandit(3), None, 200, 8)
    assert_same(jd.load("results")["Mine"], wanted)


def test_cancelled_jobs_save_and_are_not_queued_again(slurm):
    cancel = re.search("scancel .*", slurm.run(SUBMIT))[0]
    playing()
    printed = slurm.run(SUBMIT)
    assert "2 are waiting or running" in printed and "Submitted" not in printed
    assert "another --jobs" in slurm.run(SUBMIT.replace("--jobs 2", "--jobs 3"), 1)
    assert not saved().any()
    slurm.run(cancel)
    slurm.drain()
    assert saved().all() and not Path("out/regret.png").exists()
    Path("slow").unlink()
    printed = slurm.run(f"{SUBMIT} --wait")
    assert printed.count("ended unfinished") == 2 and "regret.png" in printed
    assert_as_if_unbroken()


def assert_queued_again(slurm):
    until(lambda: slurm.run("squeue -h -r -O RestartCnt").split().count("1") == 2)
    until(lambda: saved().all())
    Path("slow").unlink()
    slurm.run("scancel --partition urgent")
    slurm.drain()
    assert Path("out/regret.png").exists()
    assert_as_if_unbroken()


def test_at_the_time_limit_jobs_save_and_are_queued_again(slurm):
    slurm.run(SUBMIT)
    playing()
    # Slurm sends its warning two minutes ahead, so with this limit at its next look.
    slurm.run("for job in $(squeue -h -r -o %i); do scontrol update job=$job TimeLimit=2; done")
    assert_queued_again(slurm)


@pytest.mark.parametrize("partition", ["usual", "gracious", "harsh"])
def test_preempted_jobs_save_and_are_queued_again(slurm, partition):
    slurm.run(f"{SUBMIT} --partition {partition}")
    playing()
    slurm.run("sbatch --partition urgent --nodes 2 --exclusive --wrap 'sleep 600'")
    assert_queued_again(slurm)


def test_a_killed_job_is_reported_and_only_its_shard_is_sent_again(slurm):
    Path("saving").touch()
    waiting = slurm.start(f"{SUBMIT} --wait")
    playing()
    slurm.run("kill -9 $(until grep . playing-1; do :; done)")
    Path("slow").unlink()
    printed = finish(waiting, 1)
    assert printed.count("ended unfinished") == 1 and "Killed" in printed
    assert saved()[0] == ROUNDS > saved()[1] > 0
    assert "Submitted 1 job." in slurm.run(f"{SUBMIT} --wait")
    assert_as_if_unbroken()


def test_the_guides_array_script_saves_when_cancelled(slurm):
    script = FILES["array.sbatch"].replace("0-15", "0-1").replace("/16", "/2")
    script = script.replace("sweep.toml", "long.toml").replace("results", "out")
    Path("array.sbatch").write_text(script.replace("my_learners", "dawdling"))
    slurm.run("sbatch array.sbatch")
    playing()
    slurm.run("scancel --user root")
    slurm.drain()
    assert saved().all()
    Path("slow").unlink()
    slurm.run("sbatch --wait array.sbatch")
    assert_as_if_unbroken()


def test_distributed_ranks_play_their_own_shards_and_outlive_one_that_is_killed(slurm):
    command = (
        "srun -N 2 jaxdec run long.toml --out out --distributed --device cpu --import dawdling"
    )
    together = slurm.start(command)
    playing()
    slurm.run("kill -9 $(until grep . playing-0; do :; done)")
    Path("slow").unlink()
    finish(together, 137)
    assert saved().tolist() == [0, ROUNDS]
    assert "regret.png" in slurm.run(command)
    assert_as_if_unbroken()


@pytest.mark.parametrize("asked", ["--gpus-per-task 1", "--gpus-per-node 2"])
def test_distributed_ranks_take_a_card_each(slurm, asked):
    Path("card.py").write_text(
        "import os; from jaxdec.cli.launchers import launched_shard\n"
        "print(launched_shard((0, 1)), os.environ['CUDA_VISIBLE_DEVICES'])"
    )
    printed = slurm.run(f"srun -N 1 -n 2 {asked} python card.py")
    assert sorted(printed.splitlines()) == ["(0, 2) 0", "(1, 2) 1"]


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="JAX would find a real card.")
def test_a_job_that_was_given_a_gpu_does_not_use_the_cpu(slurm):
    printed = slurm.run(f"{SUBMIT} --gpus 1 --wait", 1)
    assert printed.count("given a GPU, but JAX finds none") == 2 and "would not help" in printed
    assert "finds none" in slurm.run("srun --gpus 1 jaxdec run long.toml --out out", 1)
    assert "Slurm refused" in slurm.run(f"{SUBMIT} --partition absent", 1)
    assert not saved().any()


def assert_the_recipes_results():
    wanted = jd.run(jd.learners.E2D(10), jd.models.revealing_bandit(3), None, 200, 8)
    assert_identical(jd.load("shards"), wanted)


def test_the_guides_shards_through_submitit(slurm):
    slurm.run("python with_submitit.py")
    assert_the_recipes_results()


def test_a_run_under_submitits_handler_saves_and_stops_when_cancelled(slurm):
    script = FILES["with_submitit.py"].replace("rounds=200", f"rounds={ROUNDS}, record_every=1000")
    script = script.replace("    jd.run(", "    import dawdling\n    jd.run(")
    Path("with_submitit.py").write_text(script.partition("for job in")[0])
    slurm.run("python with_submitit.py")
    playing()
    slurm.run("scancel --user root")
    slurm.drain()
    assert len(list(Path("shards/checkpoints").iterdir())) == 2


def test_the_guides_shards_through_dask():
    subprocess.run([sys.executable, "with_dask.py"], check=True, timeout=600)
    assert_the_recipes_results()

"""What a run does for a card: its memory, its width, and loops of a fixed length."""

import dataclasses
import warnings
from types import SimpleNamespace

import jax
import numpy as np
import pytest
import scipy.linalg
import scipy.stats

import jaxdec as jd
from jaxdec.core import checks
from jaxdec.core.resources import Resources
from jaxdec.learners import mixtures
from jaxdec.models.continuous.distributions import log_gamma_draws
from jaxdec.objectives.continuous.linear import Basis
from jaxdec.runs import player
from jaxdec.runs.engine import take
from jaxdec.runs.job import Job
from jaxdec.runs.run import _width
from jaxdec.runs.segment import Schedule
from tests.support.classes import bandit_means

GIB = 2**30


def cards(count, size, splits_models=False):
    card = SimpleNamespace(platform="gpu", memory_stats=lambda: {"bytes_limit": size})
    plain = Resources.checked(memory=1024 * GIB)
    return dataclasses.replace(plain, devices=(card,) * count, splits_models=splits_models)


def test_a_class_is_refused_by_the_cards_memory_and_results_by_the_hosts():
    assert cards(4, GIB).memory == GIB and cards(4, GIB, splits_models=True).memory == 4 * GIB
    with checks.memory_budget(1024 * GIB, cards(1, 2**20).card_room):
        checks.memory("Results", 2**21, "", held_by="host")
        with pytest.raises(ValueError, match=r"over the limit of 1 MiB.*the card's memory"):
            checks.memory("A class", 2**21, "", held_by="device")
    with checks.memory_budget(2**50, cards(4, 2**46, splits_models=True).card_room):
        checks.memory("A class", 2**47, "", held_by="device")
        with pytest.raises(ValueError, match="leaves for arrays"):
            checks.memory("Results", 2**47, "", held_by="host")


def test_a_card_that_runs_out_raises_a_memory_error(monkeypatch):
    def exhausted(*_):
        raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory allocating 9 bytes.")

    monkeypatch.setattr("jaxdec.core.batching.Plan.apply", exhausted)
    with pytest.raises(MemoryError, match=r"9 bytes.*Lower memory"):
        jd.run(jd.learners.Uniform(), jd.models.bernoulli_bandit(bandit_means()), 0, 5, 2)


def test_a_job_that_holds_a_gpu_takes_the_cpu_only_if_asked(monkeypatch):
    monkeypatch.setenv("SLURM_JOB_GPUS", "0")
    monkeypatch.setattr(jax, "default_backend", lambda: "cpu")
    arguments = jd.learners.Uniform(), jd.models.bernoulli_bandit(bandit_means()), 0, 5, 2
    assert jd.run(*arguments, device="cpu").regret.shape == (2, 5)
    if not jax.config.values["jax_platforms"]:
        with pytest.raises(ValueError, match="given a GPU, but JAX finds none"):
            jd.run(*arguments)


@pytest.mark.slow
def test_the_width_follows_a_jobs_seeds_and_a_directory_keeps_it(tmp_path, monkeypatch):
    widths, plan_engine = [], player.plan_engine

    def noted(*arguments):
        widths.append((engine := plan_engine(*arguments)).usual.plan.width)
        return engine

    def run(seeds, **options):
        models = jd.models.bernoulli_bandit(bandit_means())
        jd.run(jd.learners.ThompsonSampling(), models, None, 3, seeds, vectorise=True, **options)
        return widths[-1]

    monkeypatch.setattr(player, "plan_engine", noted)
    monkeypatch.setattr("jaxdec.core.batching.MAX_CPU_WIDTH", 64)
    assert [run(4), run(17), run(100)] == [16, 32, 64]
    assert run(100, out=tmp_path, shard=(0, 4)) == 32
    assert run(200, out=tmp_path) == run(4, out=tmp_path) == 32


@pytest.mark.slow
def test_a_card_is_told_when_a_directorys_width_holds_it_back(tmp_path):
    arguments = jd.learners.ThompsonSampling(), jd.models.bernoulli_bandit(bandit_means()), None, 3
    jd.run(*arguments, 4, out=tmp_path)

    def width(seeds):
        return _width(Job.checked(*arguments, seeds, None, (), 1), cards(1, GIB), 1, tmp_path)

    with warnings.catch_warnings(action="error"):
        assert width(64) == 16
    with pytest.warns(UserWarning, match="at most 16 runs at once"):
        assert width(128) == 16


@pytest.mark.slow
def test_the_plan_counts_the_draws_that_are_made_ahead():
    resources = Resources.checked(memory="8MB", vectorise=True)
    models = jd.models.river_swim(4, states=3, horizon=200)
    with resources.in_use():
        job = Job.checked(jd.learners.ThompsonSampling(), models, None, 9, 1, None, (), 1)
        call = player.Player(job, resources).engine.usual
        tasks = jax.tree.map(
            lambda leaf: jax.ShapeDtypeStruct((call.plan.width, *leaf.shape), leaf.dtype),
            (call.slot_layout(take(job.tasks(), 0)), np.int64(0), np.int64(0)),
        )
        shared = call.simulation, Schedule(np.int64(1), np.int64(1))
        program = jax.jit(jax.vmap(call.segment, (None, 0))).lower(shared, tasks).compile()
    assert program.memory_analysis().temp_size_in_bytes <= call.planned_bytes <= 8e6


@pytest.fixture
def as_on_a_card(monkeypatch):
    def choose():
        monkeypatch.setattr(jax.lax, "platform_dependent", lambda *a, cpu, default: default(*a))

    return choose


@pytest.mark.parametrize("count", [1, 7])
def test_a_fixed_number_of_passes_gives_the_same_gamma_draws(count, as_on_a_card, float64):
    def draws():
        shapes, key = np.ones(50_000), jax.random.key(0)
        return jax.jit(lambda: log_gamma_draws(key, shapes, count, below_one=False))()

    wanted = draws()
    as_on_a_card()
    np.testing.assert_allclose(found := draws(), wanted, atol=1e-12)
    assert scipy.stats.kstest(np.exp(found).ravel(), "expon").pvalue > 0.01


def test_trying_every_pair_finds_what_exchanges_do(as_on_a_card, float64):
    regrets, gains = np.random.default_rng(0).exponential(size=(2, 300, 12))
    regrets[:100, :3] = 0

    def mixes():
        def both(regrets, gains):
            within = mixtures.best_within_ratio(regrets, gains, 0.7, 1.5)
            return mixtures.least_ratio(regrets, gains), within

        return jax.jit(jax.vmap(both))(regrets, gains**3)

    wanted = mixes()
    as_on_a_card()
    np.testing.assert_allclose(mixes(), wanted, atol=1e-9)


@pytest.mark.parametrize(("arms", "rank", "size"), [(6, 2, 4), (3, 3, 5), (9, 5, 5), (4, 0, 3)])
def test_a_basis_has_lapacks_rank_and_calls_no_library(arms, rank, size, float64):
    rng, basis_of = np.random.default_rng(rank), jax.jit(Basis.of)
    for _ in range(200):
        features = rng.normal(size=(arms, rank)) @ rng.normal(size=(rank, size))
        columns, kept = basis_of(features * 10.0 ** rng.integers(-8, 8, size))
        assert kept.sum() == rank == scipy.linalg.orth(features[:, columns[kept]]).shape[1]
        assert len(set(columns.tolist())) == len(columns)
    assert "custom_call" not in basis_of.lower(features).as_text()

"""Several CPU devices, and two processes. JAX fixes both at start-up, so each has a process."""

import socket

import jax
import numpy as np
import pytest

import jaxdec as jd
from tests.objectives.test_large_classes import linear_arrays, regret_game
from tests.support.classes import bandit_means
from tests.support.comparing import assert_agree, assert_identical
from tests.support.processes import finish, start

CPU = {"JAX_PLATFORMS": "cpu"}


def small_runs(**options):
    models = jd.models.bernoulli_bandit(bandit_means())
    return jd.run(jd.learners.E2D(10), models, None, 40, 7, vectorise=False, **options)


def large_runs(**options):
    thetas, features = linear_arrays()
    models = jd.models.linear_bandit(thetas[:-2], features)
    return jd.run(jd.learners.ThompsonSampling(), models, None, 5, 2, **options)


def share_out_seeds(out):
    assert len(jax.devices()) == 3
    small_runs(device="all", out=out)


def share_out_models(out):
    """The devices' shares are unequal for the DEC, and equal for the runs."""
    solution = jd.dec(jd.models.linear_bandit(*linear_arrays()), 100, "uniform", device="all")
    played = large_runs(device="all", split="models")
    np.savez(
        out,
        regret=played.regret,
        p=solution.p,
        nu=solution.nu,
        ends=[solution.lower, solution.upper],
    )


def join(port, rank, out):
    address = f"127.0.0.1:{port}"
    jax.distributed.initialize(address, 2, int(rank), coordinator_bind_address=address)
    assert len(jax.devices()) == 4
    runs = small_runs(device="all", out=out)
    assert_identical(runs, jd.load(out))


def call(function, *arguments, devices):
    code = f"import sys, tests.core.test_devices as here; here.{function.__name__}(*sys.argv[1:])"
    return start(code, *arguments, JAX_NUM_CPU_DEVICES=str(devices), **CPU)


@pytest.mark.slow
def test_seeds_across_devices(tmp_path):
    finish(call(share_out_seeds, tmp_path, devices=3))
    assert_agree(jd.load(tmp_path), small_runs())
    assert '"3 x cpu"' in (tmp_path / "manifest.json").read_text()


@pytest.mark.slow
def test_models_across_devices(tmp_path):
    finish(call(share_out_models, tmp_path / "found.npz", devices=3))
    thetas, features = linear_arrays()
    payoff = regret_game(thetas @ features.T, 100, np.full(len(thetas), 1 / len(thetas)))
    with np.load(tmp_path / "found.npz") as found:
        lower, upper = found["ends"]
        assert lower <= (found["nu"] @ payoff).min() <= (payoff @ found["p"]).max() + 1e-12
        assert (payoff @ found["p"]).max() <= upper <= lower + 1e-7
        np.testing.assert_allclose(found["regret"], large_runs().regret, atol=1e-9)


@pytest.mark.slow
def test_seeds_across_two_processes(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    both = [call(join, port, rank, tmp_path, devices=2) for rank in (0, 1)]
    try:
        for process in both:
            finish(process)
    finally:
        both[1].kill()
    assert {path.name[:6] for path in tmp_path.glob("parts/*")} == {"0-of-2", "1-of-2"}
    assert_agree(jd.load(tmp_path), small_runs())

"""Learning an unknown MDP: regret on the usual tasks, the time to solve DeepSea, and speed."""

from typing import NamedTuple

import numpy as np

import jaxdec as jd
from benchmarks.learning.intervals import interval, paired_ratio
from benchmarks.measure import timed
from benchmarks.tables import Cell, Table, micro, number, with_notes

SCALES = np.array([0.003, 0.03, 0.1, 0.2, 0.3, 0.5, 1, 2])
SOLVING_EPISODES = 4000


class Task(NamedTuple):
    """`truth` is one MDP, or a prior that draws one for each seed."""

    truth: jd.models.ModelClass | jd.models.ContinuousClass
    episodes: int
    seeds: int
    stationary: bool = False

    def play(self, learner, **options) -> jd.Runs:
        horizon, states, actions = self.truth.layout
        prior = jd.models.unknown_mdp(
            states, actions, horizon, stationary=self.stationary, **options
        )
        return jd.run(learner, prior, self.truth, self.episodes, self.seeds, progress=False)

    def regrets(self, learner, **options) -> np.ndarray:
        return self.play(learner, **options).regret[..., -1]


def rare_prize(actions: int) -> jd.models.ModelClass:
    """A lock of 8 steps whose code pays 1 half of the time, and an early mistake a tenth."""
    lock = jd.models.combination_lock_task(8, actions)
    rewards = lock.rewards / 2
    rewards[:, -1, 1] = 0.1
    return jd.models.tabular_mdp(lock.transitions, lock.initial, rewards)


def tasks() -> dict[str, Task]:
    models, sea = jd.models, jd.models.deep_sea_task
    return {
        "DeepSea 10": Task(sea(10), 1000, 32),
        "DeepSea 20": Task(sea(20), 1000, 8),
        "DeepSea 30": Task(sea(30), 1500, 4),
        "Stochastic DeepSea 10": Task(sea(10, stochastic=True), 3000, 64),
        "Stochastic DeepSea 20": Task(sea(20, stochastic=True), 4000, 32),
        "RiverSwim": Task(models.river_swim_task(), 1000, 200, True),
        "Lock": Task(models.combination_lock_task(), 500, 100),
        "FrozenLake 4x4": Task(models.from_gymnasium("FrozenLake-v1", 30), 2000, 48, True),
        "FrozenLake 8x8": Task(models.from_gymnasium("FrozenLake8x8-v1", 100), 2000, 8, True),
        "CliffWalking": Task(models.from_gymnasium("CliffWalking-v1", 30), 1000, 8, True),
        "Rare prize, 2 actions": Task(rare_prize(2), 2000, 200),
        "Rare prize, 4 actions": Task(rare_prize(4), 2000, 200),
        "From the prior": Task(models.unknown_mdp(10, 3, 10), 1000, 32),
        "From the prior, stationary": Task(
            models.unknown_mdp(10, 3, 10, stationary=True), 1000, 64, True
        ),
    }


def default_table(chosen: dict[str, Task]) -> Table:
    learners = "`TabularE2D()`", "Its worst seed", "Told the unit", "`ThompsonSampling()`"
    columns = "Episodes x seeds", *learners, "`UCBVI()`", "UCBVI, tuned (scale)", "x tuned"
    table = Table("Regret with the default prior", "Task", *columns)
    for name, task in chosen.items():
        own = task.regrets(jd.learners.TabularE2D())
        tried = task.regrets(jd.learners.UCBVI(SCALES), reward_unit=1)
        best = tried.mean(axis=1).argmin()
        table.add(
            *(name, f"{task.episodes:,} x {task.seeds}", _mean(own), number(own.max(), ",.0f")),
            _mean(task.regrets(jd.learners.TabularE2D(), reward_unit=1)),
            _mean(task.regrets(jd.learners.ThompsonSampling())),
            _mean(task.regrets(jd.learners.UCBVI())),
            with_notes(_mean(tried[best]), scale=number(SCALES[best], "g")),
            paired_ratio(own, tried[best]),
        )
    return table


def fixed_table(chosen: dict[str, Task]) -> Table:
    columns = "`TabularE2D()`", "`ThompsonSampling()`", "Ratio"
    table = Table("Regret with `fit=False`", "Task", *columns)
    for name, task in chosen.items():
        own = task.regrets(jd.learners.TabularE2D(), fit=False)
        sampled = task.regrets(jd.learners.ThompsonSampling(), fit=False)
        table.add(name, _mean(own), _mean(sampled), paired_ratio(own, sampled))
    return table


def solving_table(depths: tuple[int, ...], seeds: int, episodes: int) -> Table:
    columns = "Slowest seed", "Stochastic: median", f"Solved in {episodes:,}", "µs for an episode"
    table = Table(f"Episodes until `TabularE2D()` solves DeepSea, {seeds} seeds", "Depth", *columns)
    for depth in depths:
        plain = solved_at(Task(jd.models.deep_sea_task(depth), 5 * depth, seeds))
        noisy = Task(jd.models.deep_sea_task(depth, stochastic=True), episodes, seeds)
        seconds, solved = timed(lambda task=noisy: solved_at(task))  # the program is the same
        table.add(
            *(str(depth), number(plain.max(), ".0f"), number(np.median(solved), ".0f")),
            *(number(np.isfinite(solved).sum()), micro(seconds / (episodes * seeds))),
        )
    return table


def solved_at(task: Task) -> np.ndarray:
    """The first episode by which a tenth of the policies played had over half the best value."""
    runs = task.play(jd.learners.TabularE2D())
    is_good = np.diff(runs.regret, prepend=0) < task.truth.values[0, 0] / 2
    return np.where(10 * is_good.cumsum(axis=1) >= runs.rounds, runs.rounds, np.inf).min(axis=1)


def _mean(regrets: np.ndarray) -> Cell:
    return interval(regrets.mean(), regrets, ",.1f" if regrets.mean() < 100 else ",.0f")


def report(quick: bool) -> list[Table]:
    if quick:
        tiny = {"DeepSea 3": Task(jd.models.deep_sea_task(3), 5, 4)}
        return [default_table(tiny), solving_table((3,), 4, 5)]
    solving = solving_table((10, 20, 30, 40, 50), 40, SOLVING_EPISODES)
    return [default_table(tasks()), fixed_table(tasks()), solving]

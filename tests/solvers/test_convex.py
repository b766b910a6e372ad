import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.optimize

from jaxdec.objectives.continuous.game import sphere_multipliers
from jaxdec.solvers.certificate import Accuracy
from jaxdec.solvers.convex import ConvexGame, Response, solve_convex
from jaxdec.solvers.game import Simplices

pytestmark = pytest.mark.usefixtures("float64")


class Reciprocals(ConvexGame):
    """Row i pays the most of 2 r - r^2 x_i / c_i, which is c_i / x_i. The value is the sum of c."""

    costs: jax.Array

    @property
    def simplices(self):
        return Simplices(self.costs.shape)

    def guess(self, tolerance):
        return jnp.ones_like(self.costs), jnp.ones_like(self.costs)

    def default_replies(self):
        return jnp.zeros_like(self.costs)[:, None]

    def respond(self, x, smoothing):
        replies = self.costs / x
        payoffs = 2 * replies[:, None] - jnp.diag(replies / x)
        margin = 1e-14 * replies
        return Response(
            replies[:, None],
            payoffs - margin[:, None],
            replies + margin,
            lambda nu: jnp.diag(2 * nu * replies / x**2),
        )


@jax.jit
def solved(costs, atol=1e-9, max_steps=1000):
    return solve_convex(Reciprocals(costs), Accuracy(1.0, atol, 0), max_steps, None)[:2]


COSTS = np.array([1e-3, 0.2, 1, 5])


@pytest.mark.slow
def test_a_game_with_a_known_solution():
    found, steps = solved(COSTS, 1e-9, 1000)
    assert found.lower <= COSTS.sum() <= found.upper <= found.lower + 1e-9
    np.testing.assert_allclose(found.x, COSTS / COSTS.sum(), rtol=1e-5)
    assert steps < 20


@pytest.mark.slow
@pytest.mark.parametrize("atol, max_steps, most_steps", [(1e-9, 2, 2), (0.0, 1000, 200)])
def test_a_solve_that_cannot_finish_stops_with_a_valid_bracket(atol, max_steps, most_steps):
    found, steps = solved(COSTS, atol, max_steps)
    assert found.lower < COSTS.sum() < found.upper < np.inf
    assert 0 < steps <= most_steps


def test_payoffs_that_are_not_numbers_prove_nothing():
    found, steps = solved(COSTS * [1, np.nan, 1, 1], 1e-9, 1000)
    assert (found.lower, found.upper) == (-np.inf, np.inf)
    assert steps <= 1


def test_multipliers_put_the_point_on_the_sphere():
    rng = np.random.default_rng(0)
    numerators = rng.normal(size=(4, 50)) * 10 ** rng.uniform(-8, 2, (4, 50))
    poles = 10 ** rng.uniform(-8, 2, (4, 50)) * [[0], [1], [1], [1]]
    found = np.asarray(jax.jit(sphere_multipliers)(numerators, poles))
    for top, bottom, multiplier in zip(numerators.T, poles.T, found, strict=True):
        expected = scipy.optimize.brentq(
            lambda log, a=top, b=bottom: np.linalg.norm(a / (b + np.exp(log))) - 1, -40, 10
        )
        assert multiplier == pytest.approx(np.exp(expected), rel=1e-9)

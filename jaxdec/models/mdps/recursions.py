"""Recursions over an MDP's steps, for many models and Markov policies at once.

A table's axis 1 runs over the steps. A stationary table has length one there. With one step,
the transitions are never read, and may have length zero.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float, Int

from jaxdec.core.arithmetic import dot


def at_step(
    table: Float[Array, " models #steps *rest"], step: Int[Array, ""]
) -> Float[Array, " models *rest"]:
    """Returns the table at this step, or at its last step if it has fewer."""
    return jax.lax.dynamic_index_in_dim(table, jnp.minimum(step, table.shape[1] - 1), 1, False)


def expected_total(
    terms: Callable[
        [Int[Array, ""]],
        tuple[Float[Array, "models states actions"], Float[Array, "models states actions states"]],
    ],
    start: Float[Array, "models states"],
    policies: Float[Array, "policies steps states actions"],
) -> Float[Array, "models policies"]:
    """Returns the expected sum of the steps' gains, when `start` weighs the first state.

    `terms(step)` gives that step's gains, and the kernel that weighs what follows.
    """
    size, states = start.shape
    count, horizon, _, actions = policies.shape

    def back(
        later: Float[Array, "models states policies"], step: Int[Array, ""]
    ) -> tuple[Float[Array, "models states policies"], None]:
        gains, kernel = terms(step)
        ahead = dot(kernel.reshape(size, -1, states), later).reshape(size, states, actions, count)
        choices = at_step(policies, step).transpose(1, 2, 0)
        # Unrolled, since the CPU is slow at reducing a short middle axis.
        totals = [choices[:, a] * (gains[:, :, a, None] + ahead[:, :, a]) for a in range(actions)]
        return sum(totals[1:], totals[0]), None

    nothing = jnp.zeros((size, states, count), start.dtype)
    first, _ = jax.lax.scan(back, nothing, jnp.arange(horizon), reverse=True)
    return dot(start[:, None], first)[:, 0]


def one_step_total(
    gains: Float[Array, "models states actions"],
    start: Float[Array, "models states"],
    policies: Float[Array, "policies 1 states actions"],
) -> Float[Array, "models policies"]:
    """Returns `expected_total` for an episode of one step."""
    choices = policies[:, 0].transpose(1, 2, 0)
    totals = [choices[:, a] * gains[:, :, a, None] for a in range(policies.shape[-1])]
    return dot(start[:, None], sum(totals[1:], totals[0]))[:, 0]


def occupancies(
    transitions: Float[Array, "models moves states actions states"],
    initial: Float[Array, "models states"],
    policies: Float[Array, "policies steps states actions"],
) -> Float[Array, "models policies steps states actions"]:
    """Returns the probability of each state and action at each step."""

    def forward(
        reached: Float[Array, "models policies states"], step: Int[Array, ""]
    ) -> tuple[
        Float[Array, "models policies states"], Float[Array, "models policies states actions"]
    ]:
        pairs = reached[..., None] * at_step(policies, step)
        if policies.shape[1] == 1:
            return reached, pairs
        kernel = at_step(transitions, step)
        flat = kernel.reshape(len(kernel), -1, kernel.shape[-1])
        return dot(pairs.reshape(*reached.shape[:2], -1), flat), pairs

    start = jnp.repeat(initial[:, None], len(policies), axis=1)
    return jnp.moveaxis(jax.lax.scan(forward, start, jnp.arange(policies.shape[1]))[1], 0, 2)


def values_for_rewards(
    transitions: Float[Array, "models moves states actions states"],
    initial: Float[Array, "models states"],
    policies: Float[Array, "policies steps states actions"],
    rewards: Float[Array, " rewards #steps states actions"],
) -> Float[Array, "models rewards policies"]:
    """Returns each policy's value under each model, for each of these tables of rewards."""
    count, horizon, states, _ = policies.shape
    # The CPU copies a product's right operand, and large copies in a loop fragment its heap. So
    # the policies go on the left.
    choices, tables = policies.transpose(1, 0, 3, 2), rewards.transpose(3, 1, 2, 0)

    def one_model(
        model: tuple[Float[Array, "moves states actions states"], Float[Array, " states"]],
    ) -> Float[Array, "rewards policies"]:
        kernels = model[0].transpose(2, 0, 1, 3)

        def forward(
            carry: tuple[Array, Array], step: Int[Array, ""]
        ) -> tuple[tuple[Array, Array], None]:
            reached, values = carry
            pairs = (reached[:, None] * choices[step]).reshape(count, -1)
            paid = dot(pairs, at_step(tables, step).reshape(-1, len(rewards)))
            if horizon > 1:
                reached = dot(pairs, at_step(kernels, step).reshape(-1, states))
            return (reached, values + paid), None

        start = jnp.broadcast_to(model[1], (count, states))
        nothing = jnp.zeros((count, len(rewards)), start.dtype)
        return jax.lax.scan(forward, (start, nothing), jnp.arange(horizon))[0][1].T

    return jax.lax.map(one_model, (transitions, initial))


def optimal_policies(
    transitions: Float[Array, "models moves states actions states"],
    rewards: Float[Array, " #models #steps states actions"],
    horizon: int,
) -> Float[Array, "models steps states actions"]:
    """Returns each model's best Markov policy, by backward induction."""
    size, _, states, actions, _ = transitions.shape

    def back(later: Array, step: Array) -> tuple[Array, Array]:
        values = at_step(rewards, step) + jnp.zeros_like(later)[..., None]
        if horizon > 1:
            values += (at_step(transitions, step) * later[:, None, None]).sum(-1)
        return values.max(axis=-1), values.argmax(axis=-1)

    nothing = jnp.zeros((size, states), transitions.dtype)
    best = jax.lax.scan(back, nothing, jnp.arange(horizon), reverse=True)[1]
    return jax.nn.one_hot(best.swapaxes(0, 1), actions, dtype=transitions.dtype)

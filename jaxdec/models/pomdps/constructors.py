"""Building classes of POMDPs and of predictive state representations."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial

import numpy as np
from jaxtyping import Bool, Float
from numpy.typing import ArrayLike

from jaxdec.core import checks
from jaxdec.models.axes import Axes
from jaxdec.models.episodic import availability
from jaxdec.models.episodic.arguments import checked_policies, episodic_fields, mask_along
from jaxdec.models.episodic.availability import Mask
from jaxdec.models.episodic.planning import step_of
from jaxdec.models.pomdps import histories
from jaxdec.models.pomdps.process import POMDP, Process

Policies = ArrayLike | Sequence[Callable[[tuple[int, ...], tuple[int, ...]], ArrayLike]]

# Products of a PSR's operators cancel. Below this, a conditional probability counts as zero.
_CANCELLATION = 1e-11


def pomdp(
    transitions: ArrayLike,
    initial: ArrayLike,
    emissions: ArrayLike,
    rewards: ArrayLike | None,
    policies: Policies | None = None,
    horizon: int | None = None,
    rescale: bool = False,
    *,
    available: ArrayLike | None = None,
    extra_policies: Policies | None = None,
    model_names: Iterable[object] | None = None,
    policy_names: Iterable[object] | None = None,
) -> Process:
    r"""Builds a class of partially observed MDPs.

    At each of H steps, one of S hidden states emits one of O observations. The policy then picks
    one of A actions from the history so far, and the action moves the state. The mean reward
    depends on the observation and the action:

    .. math::

        o_h \sim \mathbb{O}_h(\cdot \mid s_h), \qquad
        \mathbb{E}[r_h] = R_h(o_h, a_h), \qquad
        s_{h+1} \sim \mathbb{T}_h(\cdot \mid s_h, a_h).

    An episode shows its observations and actions, and a Bernoulli reward at each step. Values and
    divergences are exact sums over the episodes, of which there are :math:`(OA)^H`, and may be at
    most 262,144. An array that is the same at every step may leave out its axis of steps.

    Warning:
        Most other tools, and most textbook problems, put rewards on the hidden states. Here they
        are on the observations. When S equals O, a table [S, A] has the right shape, so it is
        accepted and read as paying for what is observed. The Tiger problem entered in that way is
        worth 30 over three decisions, and not 2.72. To pay for a hidden state, record the result of
        the last action in the state, let the next step emit that result, pay for that observation,
        and add one step to the horizon. `tiger` is built in this way.

        Other tools also let an observation depend on the action before it, and start with an
        action. Here it depends on the state alone, and comes first. To convert, keep the last
        action in the state, and emit a constant at the first step. Transitions have the state
        before the action, [S, A, S], and not [A, S, S]. There is no discount.

    Args:
        transitions: The probability of each next state, [N, H - 1, S, A, S] or [N, S, A, S], for N
            models.
        initial: The distribution of the first state, [N, S], or [S] for all models.
        emissions: The probability of each observation, [N, H, S, O] or [N, S, O].
        rewards: Mean rewards, [N, H, O, A] or [N, O, A], or [O, A] for all models. None is for
            goals that need no rewards.
        policies: The list of K policies, in one of three forms. An array [K, H, O, A] or [K, O, A]
            holds policies that read only the last observation. An array [K, histories, A] holds a
            row for each history, as results do. A list of plain Python functions holds rules
            `rule(observations, actions)`, which get two tuples and return an action or the actions'
            probabilities. The default is each model's optimal history-dependent policy, without
            duplicates.
        horizon, rescale: As in `tabular_mdp`.
        available: Which actions can follow each observation, [H, O, A] or [O, A], for all models.
            Every action still needs valid transitions.
        extra_policies: Policies to add to the list, in any of the same forms. The policy that
            identifies a model is often optimal in none.
        model_names, policy_names: A name for each model, and for each policy in the final list.

    Returns:
        The class. Its `policies` are [K, histories, A], and its `history(observations, actions)`
        gives a history's row in them.

    Raises:
        ValueError: If the shapes disagree, if probabilities do not sum to one, if the rewards need
            `rescale`, or if there are too many episodes.

    Example:
        >>> import jaxdec as jd
        >>> import numpy as np
        >>> never_moves = np.eye(2)[None, :, None]  # one model, two states, one action
        >>> emissions = [[[0.9, 0.1], [0.2, 0.8]]]
        >>> rewards = [[0], [0.5]]  # observation 1 pays, whatever the state is
        >>> models = jd.models.pomdp(never_moves, [1, 0], emissions, rewards, horizon=2)
        >>> models.values.round(2).tolist()
        [[0.1]]
    """
    axes = Axes(horizon)
    layout = "models, [moves], states, actions, states"
    transitions = axes.distributions("transitions", transitions, layout)
    initial = axes.distributions("initial", initial, "[models], states")
    emissions = axes.distributions("emissions", emissions, "models, [steps], states, observations")
    sizes, mask = _sizes_and_mask(axes, rewards, policies, available)
    size, states = axes["models"], axes["states"]
    histories.require_room(size, sizes, -(-states // sizes[2]))
    beliefs = initial[:, None]
    for step in range(sizes[0]):
        seen = beliefs[:, :, None] * step_of(emissions, step).swapaxes(1, 2)[:, None]
        seen = seen.reshape(size, -1, states)
        if step + 1 < sizes[0]:
            moved = seen @ step_of(transitions, step).reshape(size, states, -1)
            beliefs = moved.reshape(size, -1, states)
    family = partial(POMDP, transitions=transitions, emissions=emissions)
    models = _process(family, seen.sum(-1), sizes, mask, rewards, policies, extra_policies, rescale)
    return models.named(model_names, policy_names)


def psr(
    operators: ArrayLike,
    initial: ArrayLike,
    rewards: ArrayLike | None,
    policies: Policies | None = None,
    horizon: int | None = None,
    rescale: bool = False,
    *,
    available: ArrayLike | None = None,
    final: ArrayLike | None = None,
    extra_policies: Policies | None = None,
    model_names: Iterable[object] | None = None,
    policy_names: Iterable[object] | None = None,
) -> Process:
    r"""Builds a class of predictive state representations (PSRs).

    Given its actions, an episode's observations have the probability

    .. math:: q_{\mathrm{final}}^\top B_H(o_H, a_H) \cdots B_1(o_1, a_1) \, q_{\mathrm{initial}}.

    This is the B-representation of Definition F.20 in Chen, Mei and Bai, "Unified Algorithms for RL
    with Decision-Estimation Coefficients". A conditional probability below 1e-11 is taken for
    cancellation and becomes zero, and brackets are for the law so computed. Episodes, and the limit
    on their number, are as in `pomdp`.

    Args:
        operators: The matrices :math:`B_h(o, a)`, [N, H, O, A, U, U] or [N, O, A, U, U]. Each acts
            on a column of U core tests, and may have negative entries. Pad a step that has fewer
            tests with zeros.
        initial: The first predictive state, [N, U], or [U] for all models.
        rewards, policies, horizon, rescale, available, extra_policies: As in `pomdp`.
        final: The vector that turns the last predictive state into a probability, [N, U] or [U]. By
            default it reads the first entry, which is the paper's dummy test.
        model_names, policy_names: A name for each model, and for each policy in the final list.

    Returns:
        The class, which is used as one from `pomdp` is.

    Raises:
        ValueError: If a history's probability is negative or depends on a later action, or if the
            probabilities do not sum to one. Entries rounded to six decimals pass.

    Example:
        >>> import jaxdec as jd
        >>> import numpy as np
        >>> coin = np.reshape([0.3, 0.7], (1, 2, 1, 1, 1))  # two observations, one action, one test
        >>> models = jd.models.psr(coin, [1], rewards=[[0], [0.5]], horizon=2)
        >>> models.values.round(2).tolist()
        [[0.7]]
    """
    axes = Axes(horizon)
    layout = "models, [steps], observations, actions, tests, tests"
    operators = axes.array("operators", operators, layout)
    size, tests = axes["models"], axes["tests"]
    states = axes.array("initial", initial, "[models], tests")[:, None]
    final = axes.array("final", np.eye(tests)[0] if final is None else final, "[models], tests")
    sizes, mask = _sizes_and_mask(axes, rewards, policies, available)
    histories.require_room(size, sizes, tests)
    for step in range(sizes[0]):
        transposed = step_of(operators, step).reshape(size, -1, tests).swapaxes(1, 2)
        states = (states @ transposed).reshape(size, -1, tests)
    chances = (states @ final[..., None]).reshape(size, *sizes[1:] * sizes[0])
    laws = _checked_laws(chances, checks.sum_tolerance((sizes[0] * sizes[1] + 1) * tests))
    models = _process(Process, laws, sizes, mask, rewards, policies, extra_policies, rescale)
    return models.named(model_names, policy_names)


def _checked_laws(
    chances: Float[np.ndarray, "models *history actions"], tolerance: float
) -> Float[np.ndarray, " models *history"]:
    """Returns the histories' probabilities, rebuilt from conditional laws that sum to one.

    `chances` is [N, O, A, ..., O, A]. The result leaves out the last action.
    """

    def require(good: Bool[np.ndarray, " models *history"], rule: str) -> None:
        if not good.all():
            model, *history = map(int, np.unravel_index(good.argmin(), good.shape))
            raise ValueError(
                f"operators give model {model} no valid law at the history {history} of "
                f"observations and actions: {rule}. Check that they act on columns, and `final`."
            )

    joint = []
    while chances.ndim > 1:
        settled = np.ptp(chances, axis=-1) <= tolerance
        require(settled, "its chance depends on the next action")
        joint.append(chances[..., 0])
        require(joint[-1] >= -tolerance, "its chance is negative")
        chances = joint[-1].sum(axis=-1)
    require(np.abs(chances - 1) <= tolerance, "the chances do not sum to one")
    laws = np.ones(len(chances))
    for weights in reversed(joint):
        noise = _CANCELLATION * np.abs(weights).sum(axis=-1, keepdims=True)
        weights = np.where(weights > noise, weights, 0)
        weights = np.where(weights.any(axis=-1, keepdims=True), weights, 1)
        laws = np.expand_dims(laws, tuple(range(laws.ndim, weights.ndim))) * weights
        laws /= weights.sum(axis=-1, keepdims=True)
    return laws


def _sizes_and_mask(
    axes: Axes, rewards: ArrayLike | None, policies: Policies | None, available: ArrayLike | None
) -> tuple[histories.Layout, Mask]:
    """Returns (H, O, A), and the mask of available actions.

    The mask, the rewards and reactive policies may be the only arrays with an axis of steps.
    """
    mask = mask_along(axes, available, "observations")
    if rewards is not None and (table := checks.numbers("rewards", rewards)).ndim == 4:
        axes.numbers("rewards", table, "models, steps, observations, actions")
    if (
        policies is not None
        and not checks.is_function_list("policies", policies)
        and checks.array("policies", policies).ndim == 4
    ):
        axes.array("policies", policies, "policies, steps, observations, actions")
    return (axes["steps"], axes["observations"], axes["actions"]), mask


def _process(
    family: Callable[..., Process],
    laws: Float[np.ndarray, " models *last_history"],
    sizes: histories.Layout,
    mask: Mask,
    rewards: ArrayLike | None,
    policies: Policies | None,
    extra_policies: Policies | None,
    rescale: bool,
) -> Process:
    """Builds a process of this family, after scaling its rewards and listing its policies."""
    laws = histories.filled_laws(sizes, laws.reshape(len(laws), -1), mask)
    planner = histories.HistoryPlanner(laws, sizes, mask)
    read = partial(_policy_tables, sizes=sizes, mask=mask)
    fields = episodic_fields(planner, len(laws), rewards, policies, extra_policies, read, rescale)
    episodes = histories.list_episodes(sizes, fields["policies"])
    return family(**fields, laws=laws, sizes=sizes, trajectories=episodes)


def _policy_tables(
    name: str, policies: object, sizes: histories.Layout, mask: Mask
) -> Float[np.ndarray, "policies histories actions"]:
    """Returns policies with a row for each history, from any form that `pomdp` accepts."""
    if checks.is_function_list(name, policies) and isinstance(policies, Sequence):
        histories.require_room(len(policies), sizes)
        rules = enumerate(policies)
        table = np.stack([histories.from_rule(f"{name}[{k}]", sizes, rule) for k, rule in rules])
    else:
        table = checks.array(name, policies)
        if table.shape[1:] != (histories.step_sizes(sizes).sum(), sizes[2]):
            return histories.from_reactive(sizes, checked_policies(name, table, sizes, mask))
        table = checks.distributions(name, table)
    if mask is not None:
        allowed = histories.from_reactive(sizes, np.broadcast_to(mask, (1, *sizes)))
        availability.require_available(name, table, allowed)
    return table

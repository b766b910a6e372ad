"""What a Gymnasium environment does that its transition table `P` does not show.

Classes are known by the names of the methods that they run, so that a subclass which changes
nothing passes, and Gymnasium need not be imported.
"""

from collections.abc import Callable
from functools import cache
from typing import Protocol

from jaxdec.core import checks
from jaxdec.core.warnings import warn

# Up to an episode's end, these wrappers leave its states, actions and rewards as they are.
_HARMLESS = {
    *("Wrapper", "OrderEnforcing", "PassiveEnvChecker", "RecordEpisodeStatistics", "Autoreset"),
    *("RenderCollection", "RecordVideo", "HumanRendering", "TimeLimit"),
}


class Layer(Protocol):
    """An environment, or a wrapper around one. Only a wrapper has `env`, and some `reward`."""

    env: "Layer"
    reward: Callable[[float], float]


def checked_payment(name: str, env: Layer, horizon: int) -> Callable[[float], float]:
    """Returns the function from a reward in the table of `env` to what its wrappers pay.

    Any other change that the wrappers make to an episode is refused, or warned of.
    """
    transforms: list[Callable[[float], float]] = []
    while env is not getattr(env, "unwrapped", env):
        changes_reward_alone = _episode_owners(env) <= {"RewardWrapper", "Wrapper"}
        if _owner(env, "reward") == "TransformReward" and changes_reward_alone:
            transforms.insert(0, env.reward)
        else:
            _check_wrapper(name, env, horizon)
        env = env.env
    _check_core(name, env)

    def transformed(reward: float) -> float:
        for transform in transforms:
            reward = transform(reward)
        return checks.number(f"A reward of {name}", reward)

    @cache
    def payment(reward: float) -> float:
        if (paid := transformed(reward)) != transformed(reward):
            raise ValueError(
                f"{name} has a TransformReward whose result changes from call to call. Give it a "
                "function of the reward alone."
            )
        return paid

    return payment


def _check_wrapper(name: str, wrapper: object, horizon: int) -> None:
    """Refuses a wrapper that adds a hidden state, and warns of one that the model leaves out."""
    if _owner(wrapper, "action") == "StickyAction":
        if getattr(wrapper, "repeat_action_probability", 1):
            raise ValueError(
                f"{name} has a StickyAction wrapper, under which a move depends on the last action "
                "carried out. No observation shows that, so it is not an MDP. Leave the wrapper "
                "out, or model the hidden action with jd.models.pomdp."
            )
    elif not _episode_owners(wrapper) <= _HARMLESS:
        warn(
            f"{name} has a {type(wrapper).__name__} wrapper, which the model leaves out. If it "
            "changes states, actions or rewards, build the tables for tabular_mdp yourself. If "
            "not, pass the environment without it.",
            UserWarning,
        )
    elif (limit := vars(wrapper).get("_max_episode_steps", horizon)) < horizon:
        warn(
            f"{name} has a TimeLimit of {limit} steps, which the model leaves out: its episodes "
            f"last for the horizon of {horizon}. Pass horizon={limit}, or make the environment "
            f"with max_episode_steps={horizon}.",
            UserWarning,
        )


def _check_core(name: str, env: object) -> None:
    """Does the same for the environment inside the wrappers."""
    if getattr(env, "fickle_passenger", False) and getattr(env, "fickle_probability", 1):
        raise ValueError(
            f"{name} has fickle_passenger=True. No observation shows whether the passenger will "
            "still change destination, so it is not an MDP. Make it with fickle_passenger=False."
        )
    inherits = any(base.__module__.startswith("gymnasium.envs.") for base in type(env).__mro__)
    if inherits and None in _episode_owners(env):
        warn(
            f"{name} is a {type(env).__name__}, which has a step or reset of its own. The model "
            "follows P and initial_state_distrib alone, so check that they say the same.",
            UserWarning,
        )


def _episode_owners(env: object) -> set[str | None]:
    """Returns the names of the classes that define `step` and `reset`, as `_owner` does."""
    return {_owner(env, "step"), _owner(env, "reset")}


def _owner(env: object, method: str) -> str | None:
    """Returns the name of Gymnasium's class that defines this method of `env`, if one does."""
    function = getattr(env, method, None)
    if not str(getattr(function, "__module__", "")).startswith("gymnasium."):
        return None
    return str(getattr(function, "__qualname__", "")).partition(".")[0]

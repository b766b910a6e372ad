"""Recognising what format 2 stored. The tables describe the release that wrote it: never edit them.

Its digests are of exact bits, and leave out the fields that were at their defaults. Its states are
lists of arrays, in the order that the fields then had.
"""

import dataclasses
import hashlib
import inspect
from collections.abc import Iterator, Mapping

import numpy as np

from jaxdec.core.snapshot import Snapshot
from jaxdec.models.mdps.own_units import GymnasiumMDP
from jaxdec.models.mdps.tabular import OneStepMDP
from jaxdec.objectives.goals.regret import Regret
from jaxdec.storage import contents, names, states


def _fields(required: str = "", optional: str = "", **defaults: object) -> dict[str, object]:
    """`required` have no default value, and `optional` default to None."""
    always = dict.fromkeys(required.split(), dataclasses.MISSING)
    return always | dict.fromkeys(optional.split()) | defaults


_EPISODIC = _fields("rewards policies", "trajectories", scale=(0.0, 1.0), extendable=False)
# By stored name, what each class added to the fields of its bases.
FIELDS = {
    "ModelClass": _fields(optional="model_names policy_names"),
    "BernoulliBandit": _fields("means"),
    "LinearBandit": _fields("thetas features"),
    "GaussianBandit": _fields("means sigma"),
    "FunctionBandit": _fields("parameters function"),
    "GaussianFunctionBandit": _fields("parameters function sigma"),
    "GLMBandit": _fields("parameters function features"),
    "GaussianGLMBandit": _fields("parameters function sigma features"),
    "Finite": _fields("probs rewards"),
    "PartialMonitoring": _fields("outcome_probs rewards signals"),
    "DuelingBandit": _fields("preferences"),
    "TrajectoryDuels": _fields("mdp comparison"),
    "Dynamics": _fields("transitions initial"),
    "TabularMDP": _EPISODIC,
    "CoveredMDP": _fields("ceilings"),
    "HybridMDP": _fields("features reward_count"),
    "FullInformationMDP": _fields("reward_numbers"),
    "MarkovGame": _fields("mdp rewards actions"),
    "Process": _EPISODIC | _fields("laws sizes"),
    "POMDP": _fields("transitions emissions"),
    "NonlinearControl": _fields(
        "parameters dynamics reward policies initial spread whitening draws"
    ),
    "Policies": _fields("parameters function"),
    "Learner": _fields(optional="atol rtol max_steps", goal=Regret(), solver="auto"),
    "DecLearner": _fields(optional="estimator", divergence="rl", mixture=False),
    "E2D": _fields("gamma"),
    "AnytimeE2D": _fields(radius=0.1, delta=0.1),
    "ModelFree": _fields("eta", "infosets off_policy residual_bound batch", error="average"),
    "DigDEC": _fields("update", "beta gamma iota delta inner_rate", divergence="posterior"),
    "OptimisticE2D": _fields(optional="optimism", learning_rate=1.0),
    "InformationDirectedSampling": _fields("estimator", information="auto"),
    "InverseGapWeighting": _fields("estimator", rate=30.0),
    "UCB": _fields(width=0.5),
    "MOPS": _fields("gamma", "exploration", eta_p=1 / 6, eta_r=0.6),
    "OMLE": _fields(optional="exploration beta", delta=0.05),
    "ThompsonSampling": _fields("estimator"),
    "TemperedAggregation": _fields(eta_p=1 / 3, eta_r=1 / 3),
    "Preference": _fields(comparison="btl"),
    "RewardFree": _fields("reward_class", rescale=False),
    "FixedModel": _fields("model policy_values"),
    "Adversary": _fields("transition", "models"),
    "Adaptive": _fields("function"),
    "RewardSequence": _fields("rewards"),
    "Switching": _fields("period", "rewards"),
}
# An array is hashed so many numbers at a time.
_PIECE = 2**20
# The names that some fields, and the links of `glm_bandit`, then had.
_SPELLINGS = {("DigDEC", "update"): "update_", ("Adversary", "models"): "_models"}
_LINKS = {"identity": "_identity", "logistic": "sigmoid", "probit": "ndtr", "cloglog": "_cloglog"}
# The package's records that were stored by position. Each is known by its fields.
_ORDERS = [
    "fallback_until carry",
    "learner environment advantage output upper",
    "round counts policy reward earned values",
    "log_weights weights",
    "belief warm_start",
    "belief floor round warm_starts",
    "belief round",
    "plays totals",
    "scores beta",
    "log_rho decision warm_start memory",
    "p output lower upper converged gamma",
    "policy length halves log_posteriors",
    "log_peaks past",
    "rows weights x",
    "p ratios",
    "offset unit",
]


def differences(arguments: Mapping[str, object], stored: Mapping[str, str]) -> dict[str, list[str]]:
    """As `Identity.differences`. An argument that was added since must be None."""
    absent = digest(None)
    return {
        name: [] for name, value in arguments.items() if digest(value) != stored.get(name, absent)
    }


def rounding_hint(changed: Mapping[str, object]) -> str:
    """Returns advice if only the class differs, which another processor's rounding may explain."""
    if list(changed) != ["models"]:
        return ""
    return (
        " Format 2 knows a class by its exact bits. If another kind of processor built this same "
        "class, resume it or save it again there, with this release."
    )


def digest(value: object) -> str:
    found = hashlib.sha256()
    for piece in _pieces(value, ()):
        found.update(piece)
    return found.hexdigest()[:32]


def leaf_names(state: object, count: int) -> list[str]:
    """The names of the `count` arrays that were stored for a state like this one.

    If it has another number of arrays, none can be told from the rest, and they are only numbered.
    """
    found = list(states.named_leaves(state, _in_order))
    return found if len(found) == count else [f"[{index}]" for index in range(count)]


def _in_order(record: object, children: states.Children) -> states.Children:
    return {step: children[step] for step in _order(record, children)} | children


def _order(record: object, children: states.Children) -> list[str]:
    orders = ([f".{name}" for name in order.split()] for order in _ORDERS)
    fitting = [
        order for order in orders if _is_ours(type(record)) and children.keys() >= set(order)
    ]
    return max(fitting, key=len, default=[])


def _pieces(value: object, within: tuple[int, ...]) -> Iterator[bytes | memoryview]:
    if id(value) in within:
        return
    if value is None or isinstance(value, str | bytes):
        yield contents.encoded(repr(value))
    elif (array := contents.as_array(value)) is not None:
        yield contents.encoded(repr(array.shape))
        if array.dtype.kind in "biuf":
            yield from _bits(array)
            yield b"\0"
        else:
            yield contents.encoded(repr(array.tolist()))
    else:
        name, parts = _parts(value)
        yield contents.encoded(f"{name} {len(parts)}")
        for part in parts:
            yield from _pieces(part, (*within, id(value)))


def _bits(array: np.ndarray) -> Iterator[memoryview]:
    """A piece at a time, since a view may stand for more numbers than memory holds."""
    flat = array.reshape(-1)
    for first in range(0, len(flat), _PIECE):
        yield np.ascontiguousarray(flat[first : first + _PIECE], "<f8").data.cast("B")


def _parts(value: object) -> tuple[str, list[object]]:
    if isinstance(value, OneStepMDP | GymnasiumMDP):
        value = value.plain()
    kind = type(value)
    if (link := names.link_name(value)) in _LINKS:
        return "function", [_LINKS[link]]
    if isinstance(value, Snapshot):
        return "Snapshot", [{"outputs": value.outputs}]
    if names.is_named_tuple(value):
        return "sequence", _entries(value)
    if dataclasses.is_dataclass(kind) and not isinstance(value, Mapping):
        return names.class_name(kind), [dict(_changed_fields(value))]
    return contents.parts(value)


def _entries(record: object) -> list[object]:
    """Of a named tuple, less any that the package added since and that are at their defaults."""
    fields, changed = {}, {}
    for attribute, default in names.field_defaults(record).items():
        step = f".{names.field_name(type(record), attribute)}"
        fields[step] = value = getattr(record, attribute)
        if not _is_default(value, default):
            changed[step] = value
    if order := _order(record, fields):
        fields = {step: fields[step] for step in order} | changed
    return list(fields.values())


def _changed_fields(record: object) -> Iterator[tuple[str, object]]:
    """A user's field, or one that was added since, is compared with the default that it has now."""
    kind = type(record)
    bases = [names.CLASSES[base] for base in kind.__mro__ if base in names.CLASSES]
    for attribute, default in names.field_defaults(record).items():
        name, value = names.field_name(kind, attribute), getattr(record, attribute)
        owner = next((base for base in bases if name in FIELDS.get(base, ())), "")
        if owner and _is_ours(_declarer(kind, attribute)):
            default = FIELDS[owner][name]
        if not _is_default(value, default):
            yield _SPELLINGS.get((owner, name), name), value


def _declarer(kind: type, attribute: str) -> type:
    return next(base for base in kind.__mro__ if attribute in inspect.get_annotations(base))


def _is_ours(kind: type) -> bool:
    return kind.__module__.partition(".")[0] == "jaxdec"


def _is_default(value: object, default: object) -> bool:
    if value is None or default is None or default is dataclasses.MISSING:
        return value is default
    return digest(value) == digest(default)

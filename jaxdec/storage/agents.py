"""The file of a saved agent."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np

from jaxdec.core.keys import with_keys, without_keys
from jaxdec.core.struct import Tree
from jaxdec.models.misfit.base import MisfitState
from jaxdec.storage import files, format_2, states
from jaxdec.storage.files import StorageError, under
from jaxdec.storage.recognition import Mismatch, Prober, Recogniser, Signature

_KIND = "jaxdec-agent"
_REMEDY = "Restore it from a copy."
_MISFIT = "misfit"


class SavedAgent(NamedTuple):
    """All but the learner's state. The file holds these under the same names."""

    seed: int
    rounds: int | None
    round: int
    awaits_feedback: bool
    output: np.ndarray  # summed so far
    floor: float = 0
    decisions: int = 0  # made since the last observation
    drawn: np.ndarray | None = None  # the latest of them, and their distributions
    probabilities: np.ndarray | None = None
    # On a stream, the context that awaits feedback.
    features: np.ndarray | None = None
    available: np.ndarray | None = None
    # Whether its oracle learned from features on the scale of all values, the wild ones included.
    keeps_wild_scale: bool = True
    # For the regret certificate: the rounds so far, and each policy's draws that have no result.
    tally: np.ndarray | None = None
    unreported: np.ndarray | None = None


def layout_of(state: object) -> dict[str, str]:
    return states.layout(states.named_leaves(jax.eval_shape(without_keys, state)))


def write_agent(
    path: Path,
    saved: SavedAgent,
    signature: Signature,
    state: object,
    first_layout: Mapping[str, str],
    misfit: MisfitState | None,
) -> None:
    """The first state's layout stands for the learner's, as an agent's arrays may change shape."""
    leaves = states.named_leaves(without_keys(state))
    fields = {f"state.{index}": np.asarray(leaf) for index, leaf in enumerate(leaves.values())}
    fields |= {_MISFIT + name: np.asarray(a) for name, a in states.named_leaves(misfit).items()}
    about = signature.fields() | {"leaves": [*leaves], "layout": first_layout}
    files.write_archive(path, _KIND, fields | saved._asdict() | about, follow_links=True)


class AgentFile:
    """What `write_agent` wrote, in any format from 2 on."""

    def __init__(self, path: Path) -> None:
        self._path = path
        with files.reading(path, _REMEDY):
            self._fields = files.read_archive(path, _KIND)
            fields = SavedAgent._field_defaults | self._fields
            self.saved = SavedAgent._make(fields[name] for name in SavedAgent._fields)

    def require_made_with(self, recogniser: Recogniser, probe: Prober) -> None:
        """Refuses other arguments than the agent's. What it learned outlives a mend of its rule."""
        stored = Signature.read(self._fields)
        try:
            recogniser.require_same_fields(stored)
            recogniser.require_same_outputs(stored, probe)
        except Mismatch as how:
            raise StorageError(
                f"{how.argument} is not what the agent in {self._path} was made with: {how} Pass "
                f"the same {how.argument}."
            ) from None

    def state_like(self, first: Tree) -> Tree:
        """The saved state, in the structure of the learner's first one."""
        plain, wanted = without_keys(first), layout_of(first)
        with files.reading(self._path, _REMEDY):
            arrays = list(under("state.", self._fields).values())
            leaves = self._fields.get("leaves") or format_2.leaf_names(plain, len(arrays))
            state = dict(zip(leaves, arrays, strict=True))
            # Format 2 has no layout, so only the number of its arrays can be checked.
            layout = self._fields.get(
                "layout", {name: wanted.get(name, "stored") for name in state}
            )
            if reason := states.difference(layout, wanted):
                raise StorageError(
                    f"{self._path} does not fit the learner as it is now: {reason}. Load it with "
                    "the code that saved it."
                )
            ordered = [state[name] for name in wanted]
        return with_keys(jax.device_put(jax.tree.unflatten(jax.tree.structure(plain), ordered)))

    def misfit_state_like(self, first: MisfitState | None) -> MisfitState | None:
        """The saved state of the test of the class, or `first` if the file has none that fits."""
        stored, wanted = under(_MISFIT, self._fields), states.named_leaves(first)
        if states.difference(states.layout(stored), states.layout(wanted)):
            return first
        ordered = [stored[name] for name in wanted]
        return jax.device_put(jax.tree.unflatten(jax.tree.structure(first), ordered))

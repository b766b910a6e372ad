"""Results with chosen numbers, for testing what is made of them."""

import numpy as np

import jaxdec as jd
from jaxdec.results.guarantee import Guarantee


def runs_with(regret, **fields):
    """Runs whose regret is [..., seeds, rounds], or [seeds] for one round."""
    regret = np.asarray(regret, float)
    regret = regret[:, None] if regret.ndim == 1 else regret
    stopped = np.isnan(regret)
    defaults = {
        "learner": "Learner()",
        "parameters": {},
        "seeds": np.arange(regret.shape[-2]),
        "rounds": np.arange(1, regret.shape[-1] + 1),
        "played": np.zeros(regret.shape, int),
        "duality_gap": np.zeros(regret.shape),
        "converged": np.ones(regret.shape, bool),
        "output": np.ones((*regret.shape[:-1], 1)),
        "failed_at": np.where(stopped.any(-1), stopped.argmax(-1) + 1, -1),
    }
    given = {name: np.array(v) if isinstance(v, list) else v for name, v in fields.items()}
    return jd.Runs(regret=regret, _guarantee=Guarantee(), **defaults | given)

"""What a first call compiles. XLA takes about 10 ms for each fusion, so their count is its cost."""

import pytest

from tests.support import processes

PROGRAM = """
import numpy as np
import jaxdec as jd

bandits = lambda *shape: jd.models.bernoulli_bandit(np.random.default_rng(0).uniform(size=shape))
{call}
"""
# Each call, and a tenth more fusions than JAX 0.12 makes of it.
CEILINGS = {
    "dec": ("jd.dec(bandits(5, 3), 10, 0)", 70),
    "dec for 2 to 32 arms": ("for k in range(2, 33): jd.dec(bandits(k + 1, k), 10, 0)", 560),
    "worst case": ("jd.worst_case_dec(bandits(5, 3), 10)", 300),
    "run": ("jd.run(jd.learners.E2D(10), bandits(5, 3), 0, 100, 4)", 277),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", CEILINGS)
def test_a_first_call_compiles_little(name, tmp_path):
    call, ceiling = CEILINGS[name]
    process = processes.start(
        PROGRAM.format(call=call),
        XLA_FLAGS=f"--xla_dump_to={tmp_path} --xla_dump_hlo_as_text",
        JAX_ENABLE_COMPILATION_CACHE="false",
        JAX_PLATFORMS="cpu",
    )
    processes.finish(process)
    programs = tmp_path.glob("*after_optimizations.txt")
    assert 0 < sum(path.read_text().count(" fusion(") for path in programs) <= ceiling

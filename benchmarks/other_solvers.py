"""HiGHS and Moreau on min over p of max(Gp). Each is charged for its solve alone."""

import time
import warnings
from collections.abc import Iterable

import highspy
import moreau
import numpy as np
import scipy.sparse

from benchmarks.linear_programs import constraint_matrix, duality_gaps


def time_warm_highs(games: Iterable[np.ndarray], blocks=None) -> tuple[float, np.ndarray]:
    """HiGHS with presolve off and the last round's basis. It is given the non-zeros alone."""
    highs = highspy.Highs()
    for option, value in {"output_flag": False, "presolve": "off", "threads": 1}.items():
        highs.setOptionValue(option, value)
    seconds, gaps, basis = 0.0, [], None
    for game in games:
        highs.passModel(highs_program(game, blocks))
        if basis is not None:
            highs.setBasis(basis)
        start = time.perf_counter()
        highs.run()
        seconds += time.perf_counter() - start
        basis, solution = highs.getBasis(), highs.getSolution()
        p, nu = np.array(solution.col_value[:-1]), -np.array(solution.row_dual[: len(game)])
        gaps.append(duality_gaps(game, p, nu, blocks))
    return seconds, np.array(gaps)


def highs_program(game: np.ndarray, blocks) -> highspy.HighsLp:
    matrix = scipy.sparse.csc_array(constraint_matrix(game, blocks))
    (rows, columns), sums = game.shape, np.ones(matrix.shape[0] - len(game))
    program = highspy.HighsLp()
    program.num_row_, program.num_col_ = matrix.shape
    program.col_cost_ = np.eye(1, columns + 1, columns)[0]
    program.col_lower_ = np.append(np.zeros(columns), -np.inf)
    program.col_upper_ = np.full(columns + 1, np.inf)
    program.row_lower_ = np.append(np.full(rows, -np.inf), sums)
    program.row_upper_ = np.append(np.zeros(rows), sums)
    program.a_matrix_.format_ = highspy.MatrixFormat.kColwise
    program.a_matrix_.start_ = matrix.indptr
    program.a_matrix_.index_ = matrix.indices
    program.a_matrix_.value_ = matrix.data
    return program


def time_moreau(games: np.ndarray, *, warm: bool) -> tuple[float, np.ndarray]:
    """Moreau's active-set solver on games [seeds, rounds, N, K], batched over the seeds."""
    seeds, rounds, rows, columns = games.shape
    # Its form is Az + s = b, with s in the zero cone (the sum) and then the non-negative one.
    pattern = np.vstack(
        [
            np.roll(constraint_matrix(np.ones((rows, columns))), 1, axis=0),
            -np.eye(columns, columns + 1),
        ]
    )
    occupied = pattern != 0
    solver = moreau.CompiledSolver(
        n=columns + 1,
        m=len(pattern),
        P_row_offsets=np.zeros(columns + 2, int),
        P_col_indices=np.zeros(0, int),
        A_row_offsets=np.append(0, np.cumsum(occupied.sum(1))),
        A_col_indices=np.nonzero(occupied)[1],
        cones=moreau.Cones(num_zero_cones=1, num_nonneg_cones=rows + columns),
        settings=moreau.Settings(solver="active_set", device="cpu", batch_size=seeds),
    )
    matrices = np.tile(pattern, (seeds, 1, 1))
    costs = np.tile(np.eye(columns + 1)[-1], (seeds, 1))
    limits = np.tile(np.eye(1, len(pattern))[0], (seeds, 1))
    gaps, seconds, previous = np.empty((seeds, rounds)), 0.0, None
    for index in range(rounds):
        matrices[:, 1 : rows + 1, :-1] = games[:, index]
        solver.setup(np.zeros((seeds, 0)), np.ascontiguousarray(matrices[:, occupied]))
        with warnings.catch_warnings(action="ignore"):  # its failures show in the gaps
            start = time.perf_counter()
            solution = solver.solve(costs, limits, warm_start=previous)
            seconds += time.perf_counter() - start
        previous = solution.to_warm_start() if warm else None
        p, nu = solution.x[:, :-1], solution.z[:, 1 : rows + 1]
        gaps[:, index] = duality_gaps(games[:, index], p, nu)
    return seconds, gaps

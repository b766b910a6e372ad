"""Branch and bound over which models to rule out.

Once each model is either kept or ruled out, the best strategy solves a linear program: make the
kept models' largest gap least, while the others' excess is not negative. It is solved as a game,
in which a ruled-out model pays a level less a large multiple of its excess. If the game's value is
below that level, its strategy rules those models out strictly, as the definition requires. The
adversary's strategy is a solution of the dual program, and gives a lower bound at any level.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxdec.complexity.gap_table import ULP, GapTable, gaps_of
from jaxdec.solvers.eager import padded_height, solve_padded

WIDTH = 1e-7  # of a bracket that has converged
_UNDECIDED, _KEPT, _RULED_OUT = range(3)
_PENALTY = 100  # the multiple of its excess that a ruled-out model pays, on the scale of the gaps
_MAX_REPEATS = 4  # of a node that has no row to branch on
_ENTRIES_AT_ONCE = 2**19
_MAX_NODES_AT_ONCE = 64
# Prices of information, as multiples of the minimax loss over the squared radius.
_PRICES = np.array([0, *2.0 ** np.arange(-9, 2)])
# Local search aims at each of these shares of the best value so far, and does that four times.
_TARGET_SHARES = np.tile([0.5, 0.8, 0.95, 1], 4)
_BISECTIONS = 10
# On so few rows, branching alone is quicker than any help.
_FEW_ROWS = 8


class Problems(NamedTuple):
    """A batch of constrained DECs.

    A strategy is one distribution over the policies, or for PAC learning two, end to end. It rules
    a row out if its product with `excess` is positive, and its value is the largest product with
    `gaps` of the other rows, or zero. For regret, the last rows are the reference's own.

    Attributes:
        gaps: Upper bounds on the gaps, which are zero in the columns that only explore.
        excess: Lower bounds on the squared distance less the squared radius. They are zero in the
            columns that only recommend.
        most_excess: Upper bounds on the same.
        gap_error: The most by which `gaps` is too large.
        blocks: The sizes of a strategy's distributions.
    """

    gaps: Float[np.ndarray, "problems rows columns"]
    excess: Float[np.ndarray, "problems rows columns"]
    most_excess: Float[np.ndarray, "problems rows columns"]
    gap_error: float
    blocks: tuple[int, ...]

    @classmethod
    def of(
        cls,
        table: GapTable,
        radii: Float[np.ndarray, " problems"],
        distances: Float[np.ndarray, "2 #problems models policies"],
        references: Float[np.ndarray, "#problems corners models"],
    ) -> "Problems":
        """Builds the problems from bounds on the squared distances to their references.

        For regret, each of a problem's `references` gets a row that cannot be ruled out.
        """
        count, (size, policies) = len(radii), table.gaps.shape
        gaps = np.broadcast_to(table.gaps, (count, size, policies))
        distances = np.broadcast_to(distances, (2, *gaps.shape))
        error = table.gap_error + 2 * ULP * np.count_nonzero(references, axis=-1).max()
        if not table.is_pac:
            mixed = gaps_of(references @ table.values)
            mixed = np.broadcast_to(mixed, (count, *mixed.shape[1:]))
            gaps = np.concatenate([gaps, mixed], axis=1)
            distances = np.concatenate([distances, np.zeros((2, *mixed.shape))], axis=2)
        # No squared distance exceeds 2. The margins also cover the rounding of later products.
        squares, margin = np.minimum(radii, 2)[:, None, None] ** 2, 4 * ULP * (policies + 8)
        least = distances[0] * (1 - margin) - squares * (1 + margin)
        most = distances[1] * (1 + margin) - squares * (1 - margin)
        error, nothing = error + margin, np.zeros_like(gaps)
        return cls(
            table.columns(nothing, gaps + error),
            table.columns(least, nothing),
            table.columns(most, nothing),
            3 * error,
            table.blocks,
        )

    @property
    def played(self) -> Bool[np.ndarray, " columns"]:
        """Which columns are the distribution that is played."""
        return np.arange(sum(self.blocks)) < self.blocks[0]

    def part(self, which: Int[np.ndarray, " chosen"]) -> "Problems":
        return self._replace(
            gaps=self.gaps[which], excess=self.excess[which], most_excess=self.most_excess[which]
        )

    def products(
        self, strategies: Float[np.ndarray, "problems columns"]
    ) -> tuple[Float[np.ndarray, "problems rows"], Float[np.ndarray, "problems rows"]]:
        """Returns each row's expected gap and expected excess, under its problem's strategy."""
        column = strategies[..., None]
        return (self.gaps @ column)[..., 0], (self.excess @ column)[..., 0]

    def values(
        self, strategies: Float[np.ndarray, "problems columns"]
    ) -> Float[np.ndarray, " problems"]:
        """Returns the upper bound that each problem's strategy proves."""
        gaps, excess = self.products(strategies)
        return np.where(excess > 0, 0, gaps).max(axis=1)


@dataclass
class Brackets:
    """A certified bracket for each problem, with the strategy that proves its upper end."""

    lower: Float[np.ndarray, " problems"]
    upper: Float[np.ndarray, " problems"]
    strategies: Float[np.ndarray, "problems columns"]

    def offer(
        self,
        problems: Problems,
        which: Int[np.ndarray, " offers"],
        strategies: Float[np.ndarray, "offers columns"],
    ) -> None:
        """Keeps each strategy that proves more for the problem that `which` names."""
        values = problems.part(which).values(strategies)
        for offer in np.flatnonzero(values < self.upper[which]):
            if values[offer] < self.upper[problem := which[offer]]:
                self.upper[problem], self.strategies[problem] = values[offer], strategies[offer]


class _Nodes(NamedTuple):
    """Partial choices of which rows to keep, with a lower bound on all that complete each."""

    problem: Int[np.ndarray, " nodes"]
    choices: Int[np.ndarray, "nodes rows"]
    bound: Float[np.ndarray, " nodes"]
    repeats: Int[np.ndarray, " nodes"]

    def part(self, which: Bool[np.ndarray, " nodes"] | Int[np.ndarray, " chosen"]) -> "_Nodes":
        return _Nodes(*(field[which] for field in self))


def good_strategies(problems: Problems) -> Brackets:
    """Returns upper bounds from the offset DEC's strategies, improved by local search."""
    count, rows, columns = problems.gaps.shape
    every = np.arange(count)
    found = Brackets(np.zeros(count), np.full(count, np.inf), np.zeros((count, columns)))
    # The nearest row's excess is about minus the squared radius.
    squares = np.abs(problems.excess[..., : problems.blocks[0]].min(axis=(1, 2))) + ULP**2
    loss = problems.gaps.max(axis=(1, 2))
    for index, price in enumerate(_PRICES):
        gammas = (price * loss / squares)[:, None, None]
        offset = solve_padded(problems.gaps - gammas * problems.excess, problems.blocks)
        found.offer(problems, every, offset.p)
        if rows <= _FEW_ROWS:
            return found
        loss = loss if index else offset.upper
    for share in _TARGET_SHARES:
        # Each row goes to the side that it is nearer to: a gap below the target, or ruled out.
        gaps, excess = problems.products(found.strategies)
        target = share * found.upper[:, None]
        nearer = -excess * target < (gaps - target) * squares[:, None]
        choices = np.where(nearer & (problems.excess.max(axis=2) > 0), _RULED_OUT, _KEPT)
        found.offer(problems, every, _solve_choices(problems, choices, found.upper)[0])
    return found


def narrowed(problems: Problems, found: Brackets, most_nodes: int) -> Brackets:
    """Narrows `found` in place, with about `most_nodes` games for each problem, and returns it."""
    count, rows, columns = problems.gaps.shape
    at_once = np.clip(_ENTRIES_AT_ONCE // (count * padded_height(rows) * columns), 1, None)
    at_once = min(at_once, _MAX_NODES_AT_ONCE, -(-most_nodes // 16))
    first = np.where(problems.most_excess.max(axis=2) > 0, _UNDECIDED, _KEPT).astype(np.int8)
    floor = found.lower if rows <= _FEW_ROWS else _relaxed_bounds(problems, found.upper)
    nodes = _Nodes(np.arange(count), first, floor, np.zeros(count, int))
    settled, spent = np.full(count, np.inf), np.zeros(count, int)
    while True:
        done = nodes.bound >= found.upper[nodes.problem] - WIDTH / 2
        done |= (spent[nodes.problem] >= most_nodes) | (nodes.repeats > _MAX_REPEATS)
        np.minimum.at(settled, nodes.problem[done], nodes.bound[done])
        (order,) = np.nonzero(~done)
        if not len(order):
            found.lower = np.minimum(settled, found.upper - problems.gap_error).clip(0)
            return found
        order = order[np.lexsort((nodes.bound[order], nodes.problem[order]))]
        owners = nodes.problem[order]
        is_next = np.arange(len(order)) - np.searchsorted(owners, owners) < at_once
        np.add.at(spent, owners[is_next], 1)
        groups = nodes.part(order[~is_next]), *_expand(problems, found, nodes.part(order[is_next]))
        nodes = _Nodes(*map(np.concatenate, zip(*groups, strict=True)))


def _expand(problems: Problems, found: Brackets, nodes: _Nodes) -> tuple[_Nodes, _Nodes, _Nodes]:
    """Solves each node. Returns its two children, or itself if no undecided row is in the way."""
    part, levels = problems.part(nodes.problem), found.upper[nodes.problem]
    # A level just above the program's value gives a strategy that nearly attains it.
    levels = np.where(nodes.repeats > 0, nodes.bound + WIDTH / 4, levels)
    strategies, bounds = _solve_choices(part, nodes.choices, levels)
    found.offer(problems, nodes.problem, strategies)
    nodes = nodes._replace(bound=np.maximum(nodes.bound, bounds))

    gaps, excess = part.products(strategies)
    above = gaps - np.where(nodes.choices == _KEPT, gaps, 0).max(axis=1, keepdims=True)
    blocking = (nodes.choices == _UNDECIDED) & (excess <= 0) & (above > WIDTH / 8)
    # The best row to branch on is far from both ways out: a small gap, and a large distance.
    reach = part.most_excess.max(axis=2).clip(ULP**2)
    scores = np.where(blocking, above * np.sqrt(np.abs(excess) / (reach + np.abs(excess))), -1)
    splits = blocking.any(axis=1)
    parents = nodes._replace(repeats=np.zeros_like(nodes.repeats))
    kept, ruled_out = parents.part(splits), parents.part(splits)
    places = np.arange(splits.sum()), scores[splits].argmax(axis=1)
    kept.choices[places], ruled_out.choices[places] = _KEPT, _RULED_OUT
    return kept, ruled_out, nodes._replace(repeats=nodes.repeats + 1).part(~splits)


def _solve_choices(
    problems: Problems,
    choices: Int[np.ndarray, "problems rows"],
    levels: Float[np.ndarray, " problems"],
) -> tuple[Float[np.ndarray, "problems columns"], Float[np.ndarray, " problems"]]:
    """Returns a strategy for each choice of rows, and a lower bound on its linear program."""
    kept, ruled_out = choices == _KEPT, choices == _RULED_OUT
    scale = _PENALTY * problems.gaps.max(axis=(1, 2))[:, None]
    penalties = ruled_out * scale / np.abs(problems.most_excess).max(axis=2).clip(ULP**2)
    offsets = (ruled_out * levels[:, None])[..., None] * problems.played
    payoff = kept[..., None] * problems.gaps + offsets - penalties[..., None] * problems.excess
    solution = solve_padded(payoff, problems.blocks)

    # An undecided row pays zero, and so stands for the rule that no value is negative.
    on_gaps, on_excess = (solution.nu * kept)[:, None], (solution.nu * penalties)[:, None]
    gaps, excess = (on_gaps @ problems.gaps)[:, 0], (on_excess @ problems.most_excess)[:, 0]
    rounding = 2 * ULP * (np.count_nonzero(solution.nu, axis=1) + 8)
    sizes = gaps + (on_excess @ np.abs(problems.most_excess))[:, 0]
    least = gaps - excess - rounding[:, None] * sizes
    total = least.reshape(len(least), len(problems.blocks), -1).min(axis=2).sum(axis=1)
    mass = (solution.nu * ~ruled_out).sum(axis=1) * (1 + rounding)
    return solution.p, total / mass.clip(ULP**2) - problems.gap_error


def _relaxed_bounds(
    problems: Problems, upper: Float[np.ndarray, " problems"]
) -> Float[np.ndarray, " problems"]:
    """Returns lower bounds that need no branching, by bisection below `upper`.

    If a strategy's value is at most v, then for each row one of two averages is at least one: of
    (largest gap - gap) / (largest gap - v), or of 1 + excess / (minus the least excess). So the
    average of their columnwise maximum is too. One game decides whether that holds for all rows.
    """
    policies, played = problems.blocks[0], problems.played
    gaps, excess = problems.gaps[..., -policies:], problems.most_excess[..., :policies]
    largest, least = gaps.max(axis=2, keepdims=True), excess.min(axis=2, keepdims=True)
    leaving = (1 + excess / (-least).clip(ULP**2)) * (excess.max(axis=2, keepdims=True) > 0)
    # Each product of a row may round, and so may the sum with one.
    leaving += 4 * ULP
    low, high, level = np.zeros_like(upper), upper.copy(), (upper - WIDTH / 4).clip(0)
    for _ in range(_BISECTIONS):
        room = largest - level[:, None, None]
        staying = (largest - gaps) / room.clip(ULP**2)
        if len(problems.blocks) == 1:
            shares = np.maximum(leaving, staying)
        else:
            shares = np.concatenate([leaving, staying], axis=2)
        binds = (room > 0) & (least < 0)
        payoff = np.where(binds, played - shares * (1 + 8 * ULP), -1.0 * played)
        refuted = solve_padded(payoff, problems.blocks).lower > 4 * ULP
        low, high = np.where(refuted, level, low), np.where(refuted, high, level)
        if np.all(high - low <= WIDTH / 2):
            break
        level = (low + high) / 2
    return (low - problems.gap_error).clip(0)

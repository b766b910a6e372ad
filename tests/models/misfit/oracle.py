"""The misfit test in plain NumPy, one event at a time.

An event is (cell, outcome, predictions). A cell is any hashable value. For a categorical event, the
predictions are each model's whole law.
"""

from collections import defaultdict

import numpy as np
from scipy.special import expit, logit, logsumexp, xlogy
from scipy.stats import norm

LEARNT = [(0, 2), (0, 32), (1, 2)]  # which history, and the weight of the class's forecast


class Mixture:
    """The mixed forecast of one law. A subclass gives each forecast's density at the outcome."""

    def __init__(self, cells):
        self.outcomes, self.odds = defaultdict(list), defaultdict(lambda: 1 / cells)
        self.shares, self.total, self.rounds = None, 0.0, 0

    def history(self, cell, is_recent):
        """The cell's outcomes in earlier rounds, and their weights."""
        outcomes = np.array(self.outcomes[cell], float)
        return outcomes, (31 / 32) ** (is_recent * np.arange(len(outcomes))[::-1])

    def add(self, events, weights):
        products, odds = 1.0, self.odds.copy()
        for cell, outcome, predictions in events:
            held, *others = self.densities(cell, outcome, predictions, weights)
            sparse = (held + odds[cell] * others[0]) / (1 + odds[cell])
            products = products * np.array([sparse, *others])
            self.odds[cell] *= others[0] / held
        for cell, outcome, _ in events:
            self.outcomes[cell].append(outcome)
        even, self.rounds = np.full(len(products), 1 / len(products)), self.rounds + 1
        joint = (even if self.shares is None else self.shares) * products
        switch = 1 / (self.rounds + 8) ** 2
        self.total += np.log(joint.sum())
        self.shares = (1 - switch) * joint / joint.sum() + switch * even


class Coins(Mixture):
    def log_likelihoods(self, outcome, means):
        return xlogy(outcome, means) + xlogy(1 - outcome, 1 - means)

    def densities(self, cell, outcome, predictions, weights):
        means = [mean := np.clip(weights @ predictions, 1e-12, 1 - 1e-12)]
        for is_recent, strength in LEARNT:
            seen, faded = self.history(cell, is_recent)
            means.append((faded @ seen + strength * mean) / (faded.sum() + strength))
        means += [expit(logit(mean) + shift) for shift in (0.25, -0.25, 1, -1)]
        means += [expit(factor * logit(mean)) for factor in (0, 0.5, 1.5)]
        return np.exp(self.log_likelihoods(outcome, np.clip(means, 1e-12, 1 - 1e-12)))


class Dice(Mixture):
    def log_likelihoods(self, outcome, laws):
        with np.errstate(divide="ignore"):
            return np.log(laws[:, outcome])

    def densities(self, cell, outcome, predictions, weights):
        even = 1 / predictions.shape[1]
        laws = [law := (1 - 1e-12) * weights @ predictions + 1e-12 * even]
        for is_recent, strength in LEARNT:
            seen, faded = self.history(cell, is_recent)
            counts = np.bincount(seen.astype(int), faded, len(law))
            laws.append((counts + strength * law) / (faded.sum() + strength))
        laws += [(1 - share) * law + share * even for share in (1 / 64, 1 / 8, 1 / 2)]
        assert np.all(np.sum(laws, axis=1) <= 1 + 1e-9)
        return np.array(laws)[:, outcome]


class Normals(Mixture):
    def __init__(self, cells, sigma):
        super().__init__(cells)
        self.sigma = sigma

    def log_likelihoods(self, outcome, means):
        return norm.logpdf(outcome, means, self.sigma)

    def densities(self, cell, outcome, predictions, weights):
        mean, noise = weights @ predictions, self.sigma**2
        doubt = weights @ (predictions - mean) ** 2
        laws = [(mean, noise + doubt)]
        for is_recent, strength in LEARNT:
            seen, faded = self.history(cell, is_recent)
            size = faded.sum() + strength
            variance = noise + noise / size + doubt * (strength / size) ** 2
            laws.append(((faded @ seen + strength * mean) / size, variance))
        laws += [(mean + shift * self.sigma, noise + doubt) for shift in (0.25, -0.25, 1, -1)]
        laws += [(mean, factor * (noise + doubt)) for factor in (1.5, 4, 100)]
        means, variances = np.transpose(laws)
        return norm.pdf(outcome, means, np.sqrt(variances))


def finite_log_evidence(laws, rounds):
    """After each round, which lists the events of each law. An event may end with ceilings."""
    totals = np.zeros((len(laws), len(rounds[0][0][0][2])))
    for events in rounds:
        weights = np.exp(totals.sum(axis=0) - logsumexp(totals.sum(axis=0)))
        for law, seen, row in zip(laws, events, totals, strict=True):
            law.add([event[:3] for event in seen], weights)
            row += sum(law.log_likelihoods(event[1], event[-1]) for event in seen)
        ratios = np.array([law.total for law in laws])[:, None] - totals
        yield ratios.max(axis=0).min() - np.log(len(laws))

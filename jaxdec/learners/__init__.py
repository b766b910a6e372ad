"""Learners, and the base class for your own."""

from jaxdec.learners.anytime import AnytimeE2D
from jaxdec.learners.base import Learner
from jaxdec.learners.baselines import EpsilonGreedy, Greedy, ThompsonSampling, Uniform
from jaxdec.learners.beliefs.base import View
from jaxdec.learners.confidence import KLUCB, UCB, BayesUCB, LinUCB
from jaxdec.learners.decision import Decision
from jaxdec.learners.dig_dec import DigDEC
from jaxdec.learners.e2d import E2D
from jaxdec.learners.information_directed import InformationDirectedSampling
from jaxdec.learners.inverse_gaps import FastCB, InverseGapWeighting, SquareCB
from jaxdec.learners.optimistic import MOPS, OMLE
from jaxdec.learners.optimistic_e2d import OptimisticE2D
from jaxdec.learners.rule import Rule
from jaxdec.learners.tabular import UCBVI, TabularE2D
from jaxdec.learners.tilted import TiltedE2D

__all__ = [
    "E2D",
    "KLUCB",
    "MOPS",
    "OMLE",
    "UCB",
    "UCBVI",
    "AnytimeE2D",
    "BayesUCB",
    "Decision",
    "DigDEC",
    "EpsilonGreedy",
    "FastCB",
    "Greedy",
    "InformationDirectedSampling",
    "InverseGapWeighting",
    "Learner",
    "LinUCB",
    "OptimisticE2D",
    "Rule",
    "SquareCB",
    "TabularE2D",
    "ThompsonSampling",
    "TiltedE2D",
    "Uniform",
    "View",
]

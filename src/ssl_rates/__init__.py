"""What is an unlabeled example worth, next to a labeled one?

An implementation of Zhu (2020), "Semi-Supervised Learning: the Case When Unlabeled Data is
Equally Useful", for the paper's models and for your own.
"""

from .constants.first_order import asymptotic_risk, exchange_rate
from .constants.theorem import k1, k2, k3, risk_bound
from .fisher.information import FisherInformation, fisher_information
from .models.additive_gaussian import AdditiveGaussian
from .models.base import Model
from .models.castelli_cover import CastelliCover
from .models.mixture import MixtureModel
from .numerics.checks import AccuracyWarning

__all__ = [
    "AccuracyWarning",
    "AdditiveGaussian",
    "CastelliCover",
    "FisherInformation",
    "MixtureModel",
    "Model",
    "asymptotic_risk",
    "exchange_rate",
    "fisher_information",
    "k1",
    "k2",
    "k3",
    "risk_bound",
]

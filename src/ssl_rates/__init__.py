"""What is an unlabeled example worth, next to a labeled one?

An implementation of Zhu (2020), "Semi-Supervised Learning: the Case When Unlabeled Data is
Equally Useful", for the paper's models and for your own.
"""

from .constants.conditions import check_conditions
from .constants.first_order import asymptotic_risk, exchange_rate
from .constants.massart import massart_beta
from .constants.theorem import k1, k2, k3, risk_bound
from .decisions.assessment import assess
from .decisions.planning import plan
from .fisher.information import FisherInformation, fisher_information
from .learners.bayes_mixture import BayesMixture
from .learners.maximum_likelihood import MaximumLikelihood
from .losses.custom import CustomLoss
from .models.additive_gaussian import AdditiveGaussian
from .models.base import Model
from .models.castelli_cover import CastelliCover
from .models.families.gaussian_mixture import GaussianMixture
from .models.families.logistic import LogisticModel
from .models.families.naive_bayes import NaiveBayes
from .models.mixture import MixtureModel
from .numerics.checks import AccuracyWarning
from .simulation.minimax.risk import minimax_risk
from .simulation.risk import excess_risk, redundancy
from .simulation.validation import validate_theorem

__version__ = "0.1.0"
__all__ = [
    "AccuracyWarning",
    "AdditiveGaussian",
    "BayesMixture",
    "CastelliCover",
    "CustomLoss",
    "FisherInformation",
    "GaussianMixture",
    "LogisticModel",
    "MaximumLikelihood",
    "MixtureModel",
    "Model",
    "NaiveBayes",
    "assess",
    "asymptotic_risk",
    "check_conditions",
    "excess_risk",
    "exchange_rate",
    "fisher_information",
    "k1",
    "k2",
    "k3",
    "massart_beta",
    "minimax_risk",
    "plan",
    "redundancy",
    "risk_bound",
    "validate_theorem",
]

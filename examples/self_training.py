"""Self-training against the Bayes mixture, on the same training sets.

Both learners assume two normal classes with one variance, which is true here. Self-training
takes its own confident guesses for labels. That cuts off each class's tail and biases the fit,
so it falls behind as unlabeled rows grow, while the Bayes mixture follows the theory down.
"""

import matplotlib.pyplot as plt
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.semi_supervised import SelfTrainingClassifier

import ssl_rates as sr

model = sr.GaussianMixture(n_classes=2, n_features=1)
theta = {"weights": [0.35, 0.65], "means": [[0.0], [2.5]], "covariances": [[1.0]]}
learners = {
    "self-training": SelfTrainingClassifier(LinearDiscriminantAnalysis()),
    "Bayes mixture": sr.BayesMixture(model),
}
risk = sr.excess_risk(
    model, theta, n=50, m=[30, 300, 3000], loss="zero_one", learner=learners, replicates=100, rng=0
)
print(risk)

risk.plot().set_title("Self-training leaves unlabeled information unused")
plt.savefig("self_training.png", dpi=150, bbox_inches="tight")
print("Saved self_training.png")

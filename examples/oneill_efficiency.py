"""What an unlabeled row is worth in normal discrimination, as O'Neill (1978) asked.

Two normal classes share a covariance, and every parameter is unknown. The efficiency is the
first-order excess error rate with every row labeled, over that with no row labeled. It depends
only on the number of features, the classes' weights and their Mahalanobis distance.
"""

import numpy as np

import ssl_rates as sr

DISTANCES = [1.0, 2.0, 2.5, 3.0, 3.5, 4.0]


def efficiency(features, weight, distance):
    theta = {
        "weights": [weight, 1 - weight],
        "means": np.outer([0, distance], np.eye(features)[0]),
        "covariances": np.eye(features),
    }
    model = sr.GaussianMixture(2, features)
    labeled, unlabeled = sr.asymptotic_risk(model, theta, n=[1, 0], m=[0, 1], loss="zero_one")
    return labeled / unlabeled


print("Efficiency of unlabeled against labeled rows, for the error rate")
print(f"{'':16}{'Mahalanobis distance':^{8 * len(DISTANCES)}}".rstrip())
print("weight  features" + "".join(f"{distance:8.1f}" for distance in DISTANCES))
for weight in (0.5, 0.3, 0.1):
    for features in (1, 2, 5, 20):
        row = (efficiency(features, weight, distance) for distance in DISTANCES)
        print(f"{weight:6.1f}{features:10d}" + "".join(f"{value:8.4f}" for value in row))
print("With equal weights the number of features does not matter.")

"""The floor that unlabeled data cannot break: which cluster is which class?

The classes are N(-mu, 1) and N(mu, 1), so mu and -mu give the same law of x. A hundred million
unlabeled rows fix |mu|, and first-order theory then promises a risk of 2e-9 at any n. But only
labels tell the sign, and they do so at an exponential rate (Castelli and Cover, 1995).
"""

import matplotlib.pyplot as plt
import numpy as np
from scipy import stats

import ssl_rates as sr

MU = 1.0
model = sr.MixtureModel(
    lambda mu: {-1: (0.5, stats.norm(-mu)), 1: (0.5, stats.norm(mu))},
    bounds={"mu": (-4, 4)},
)
n = np.array([1, 3, 5, 10, 15, 20, 25, 30, 35, 40, 50])
risk = sr.excess_risk(model, MU, n, m=10**8, rtol=0.03, rng=0)
print(risk)

# The exponent is -log of the overlap of the two classes, ∫ √(f1 f2) = exp(-mu² / 2).
exponent = MU**2 / 2
measured = np.log(risk.estimate[n == 20] / risk.estimate[n == 25]).item() / 5
print(f"\nFrom n = 20 to 25 the log of the risk falls by {measured:.2f} a label.")
print(f"It tends to {exponent:.2f} + 1/(2n), until the risk meets first-order theory.")

ax = risk.plot()
ax.set(xscale="linear", xlim=(0, 52), title="Only labels can name the clusters")
plt.savefig("unknown_association.png", dpi=150, bbox_inches="tight")
print("Saved unknown_association.png")

"""The paper's lemmas and conditions, computed. Saves least_favorable_prior.png."""

from scipy import stats

import ssl_rates as sr

model = sr.CastelliCover()
print(sr.check_conditions(model, 0.5), end="\n\n")
print(sr.check_conditions(sr.AdditiveGaussian(), {"mu": 0, "sigma2": 1}), end="\n\n")

print("Lemma 1: an exp-concave loss of your own, beside information / beta")
brier = sr.CustomLoss(lambda w, y: (w - (y == 1)) ** 2, beta=0.5, bounds=(0, 1), name="Brier")
print(sr.excess_risk(model, 0.5, 20, [0, 200], loss=brier, bound=True, rng=0), end="\n\n")

print("Lemma 2, repaired: the 0-1 loss where the odds are at least 3")
overlap = sr.CastelliCover(stats.uniform(0, 2), stats.uniform(1, 2))
print(sr.excess_risk(overlap, 0.75, 5, loss="zero_one", rtol=0.03, bound=True, rng=0), end="\n\n")

print("Lemma 4: the redundancy, beside its expansion")
print(sr.redundancy(model, 0.5, [10, 100, 1000], rng=0), end="\n\n")

print("Lemma 5")
minimax = sr.minimax_risk(model, 20)
print(minimax)
minimax.plot().figure.savefig("least_favorable_prior.png", dpi=150)

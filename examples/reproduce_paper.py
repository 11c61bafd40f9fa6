"""Reproduce Section 6 of Zhu (2020), and confirm Theorem 1 by simulation.

Prints the paper's values beside the computed ones, and saves theorem1.png.
"""

import matplotlib.pyplot as plt

import ssl_rates as sr

ALPHA, SIGMA2 = 10, 1.0

# The matrices are integrated numerically here, so nothing below is copied from the paper's column.
mixture, gaussian = sr.CastelliCover(), sr.AdditiveGaussian()
theta = {"mu": 0.0, "sigma2": SIGMA2}
a = sr.fisher_information(mixture, 0.5, closed_form=False)
b = sr.fisher_information(gaussian, theta, closed_form=False)

s = SIGMA2
k1 = s / (ALPHA + s + 1) + (1 + 2 * s) / (2 * s + (ALPHA + 1) * s**2 + 1)
rows = [
    ("Castelli-Cover, theta = 1/2", "I_XY", 4, a.joint[0, 0]),
    ("", "I_X", 4 / 3, a.marginal[0, 0]),
    (f"Gaussian, sigma2 = {s:g}", "I_XY[mu]", 1, b.joint[0, 0]),
    ("", "I_XY[sigma2]", 1 / (2 * s**2), b.joint[1, 1]),
    ("", "I_X[mu]", 1 / (s + 1), b.marginal[0, 0]),
    ("", "I_X[sigma2]", 1 / (2 * (s + 1) ** 2), b.marginal[1, 1]),
    ("", f"K1, alpha = {ALPHA}", k1, sr.k1(b, ALPHA)),
    ("", "K2", 1 + s / (s + 1) ** 2, sr.k2(b)),
    ("", "K3", (s**3 + 2 * s + 1) / s**2, sr.k3(b)),
]
print(f"{'Section 6':<46}{'paper':>14}{'computed':>14}")
for example, name, paper, computed in rows:
    print(f"{example:<30}{name:<16}{paper:>14.10f}{computed:>14.10f}")

figure, panels = plt.subplots(1, 2, figsize=(11, 4.3), layout="constrained", sharey=True)
studies = [
    ("Castelli-Cover mixture, θ = 1/2", mixture, 0.5),
    ("X = Y + Z, σ² = 1", gaussian, theta),
]
confirmed = True
for ax, (title, model, truth) in zip(panels, studies, strict=True):
    result = sr.validate_theorem(model, truth, alpha=ALPHA, rng=0)
    print(f"\n{model!r}\n{result}")
    confirmed &= bool(result.passed)
    result.plot(ax).set_title(title)
    ax.spines[["top", "right"]].set_visible(False)
    ax.label_outer()
figure.savefig("theorem1.png", dpi=130)
print("\nSaved theorem1.png")
if not confirmed:
    raise SystemExit("Theorem 1 was not confirmed")

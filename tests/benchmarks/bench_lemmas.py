"""The minimax risk, the conditions, and a custom loss beside log loss."""

from functools import partial

from timing import compare, cpu

import ssl_rates as sr


def run():
    mixture, gaussian = sr.CastelliCover(), sr.AdditiveGaussian()
    cases = [
        (mixture, 0.5, sr.CustomLoss(lambda w, y: (w - (y == 1)) ** 2, bounds=(0, 1))),
        (gaussian, [0, 1], sr.CustomLoss(lambda w, y: (w - y) ** 2)),
    ]
    for model, theta, loss in cases:
        seconds, _ = cpu(partial(sr.check_conditions, model, theta))
        yield compare(f"check_conditions, {model}", seconds)
        risk = partial(sr.excess_risk, model, theta, 100, 10**4, rng=0)
        ours, theirs = cpu(partial(risk, loss=loss))[0], cpu(risk)[0]
        yield compare(f"excess_risk, custom squared loss, {model}", ours, "log loss", theirs)
    for n, m in [(100, 0), (10, 50)]:
        seconds, found = cpu(partial(sr.minimax_risk, mixture, n, m, rng=0, progress=False), 1)
        note = f"relative width {found.upper / found.lower - 1:.0e}"
        yield compare(f"minimax_risk, n = {n}, m = {m}", seconds, note=note)

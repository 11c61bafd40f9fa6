"""CPU time to a 1% relative standard error, beside a tuned plain-NumPy simulation."""

import subprocess
import sys
import time
from functools import partial

import baseline
import numpy as np
from scipy import stats
from timing import compare, cpu

import ssl_rates as sr

CC, GAUSSIAN = sr.CastelliCover(), sr.AdditiveGaussian()
SIZES = [(100, 0), (100, 10**3), (100, 10**4), (1000, 10**6)]


def mean_time(function, *arguments, seeds=10, **options):
    """The mean over seeds, since the number of replicates is random."""
    calls = (partial(function, *arguments, rng=seed, **options) for seed in range(seeds))
    return np.mean([cpu(call, 2)[0] for call in calls])


def baseline_time(simulate, n, m):
    """The time of a replicate at this size, times the number of replicates that 1% needs.

    Past m = 10,000 that number is measured at 10,000, where the risk has the same shape.
    """
    rng = np.random.default_rng(0)
    risks = simulate(n, min(m, 10**4), 3000, rng)
    count = int(np.clip(3e6 / (m + 150), 4, 20_000))
    seconds, _ = cpu(lambda: simulate(n, m, count, rng))
    return seconds / count * (risks.std() / risks.mean() / 0.01) ** 2


def run():
    for name, model, theta, simulate in (
        ("Castelli–Cover", CC, 0.5, baseline.castelli_cover),
        ("Gaussian", GAUSSIAN, [0, 1], baseline.additive_gaussian),
    ):
        for n, m in SIZES:
            ours = mean_time(sr.excess_risk, model, theta, n, m)
            yield compare(f"{name}, ({n:,}, {m:,})", ours, "NumPy", baseline_time(simulate, n, m))
        yield compare(f"{name}, (100, 10¹²)", mean_time(sr.excess_risk, model, theta, 100, 1e12))

    for name, call in (
        ("squared loss", partial(sr.excess_risk, loss="squared")),
        ("0-1 loss", partial(sr.excess_risk, loss="zero_one")),
        ("`redundancy`", sr.redundancy),
    ):
        ours, flat = (mean_time(call, CC, 0.5, 100, m) for m in (1e3, 1e12))
        yield compare(f"Castelli–Cover, (100, 1,000), {name}", ours, note=f"{flat:.2g} s at 10¹²")

    signs = sr.MixtureModel(
        lambda mu: {-1: (0.5, stats.norm(-mu)), 1: (0.5, stats.norm(mu))}, bounds={"mu": (-4, 4)}
    )
    means = sr.MixtureModel(
        lambda a, b: {0: (0.5, stats.norm(a)), 1: (0.5, stats.norm(b))},
        bounds={"a": (-6, 6), "b": (-6, 6)},
    )
    for name, model, theta in (("±μ", signs, 1), ("two means", means, [-1, 1])):
        for n in (100, 20, 3):
            ours, flat = (
                mean_time(sr.excess_risk, model, theta, n, m, seeds=1) for m in (1e3, 1e10)
            )
            yield compare(f"User's {name}, ({n}, 1,000)", ours, note=f"{flat:.2g} s at 10¹⁰")

    x, y = CC.sample(0.3, 10**6 + 10, rng=0)
    seconds, _ = cpu(lambda: sr.BayesMixture(CC).fit(x[:10], y[:10], x[10:]))
    yield compare("`BayesMixture.fit`, 10⁶ unlabeled rows", seconds)

    def wall(function):
        start = time.perf_counter()
        function()
        return time.perf_counter() - start

    long_run = partial(sr.excess_risk, GAUSSIAN, [0, 1], 8, 20, replicates=10**6, rng=0)
    two, one = (wall(partial(long_run, workers=workers)) for workers in (2, 1))
    yield compare("A long run on two workers", two, "one worker", one, "wall time, with start-up")

    ours, theirs = (
        min(
            wall(partial(subprocess.run, [sys.executable, "-c", code], check=True))
            for _ in range(5)
        )
        for code in ("import ssl_rates", "import scipy.stats")
    )
    yield compare("`import ssl_rates`", ours, "`scipy.stats`", theirs, "wall time")

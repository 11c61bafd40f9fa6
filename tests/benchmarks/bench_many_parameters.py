"""`excess_risk` past the reach of a lattice, beside NumPyro's NUTS on each replicate."""

import time

import numpy as np
from timing import compare, cpu

import ssl_rates as sr

N, M = 100, 10_000


def tied(features, gap=2.0):
    means = np.outer([0, gap], np.eye(features)[0])
    theta = {"weights": [0.5, 0.5], "means": means, "covariances": np.eye(features)}
    return sr.GaussianMixture(2, features), theta


def nuts_seconds(model, theta):
    """CPU seconds for one short chain, compiled already, with no time for scoring it."""
    import jax
    import jax.numpy as jnp
    import numpyro
    from numpyro import distributions, infer

    def program(x, y, pool):
        weight = numpyro.sample("weight", distributions.Uniform())
        means = numpyro.sample("means", distributions.Normal(0, 10).expand([2, 2]))
        scale = numpyro.sample("scale", distributions.HalfNormal(10).expand([2]))
        root = scale[:, None] * numpyro.sample("root", distributions.LKJCholesky(2))
        log_weight, inverse = jnp.log(jnp.array([1 - weight, weight])), jnp.linalg.inv(root)

        def table(rows):
            white, centers = inverse @ rows.T, means @ inverse.T
            squares = jnp.square(white - centers[:, :, None]).sum(1)
            return log_weight[:, None] - squares / 2 - jnp.log(jnp.diag(root)).sum()

        labeled = table(x)[y, jnp.arange(len(y))].sum()
        numpyro.factor("rows", labeled + jnp.logaddexp(*table(pool)).sum())

    start_at = {"weight": 0.5, "means": theta["means"], "scale": np.ones(2), "root": np.eye(2)}
    kernel = infer.NUTS(
        program, dense_mass=True, init_strategy=infer.init_to_value(values=start_at)
    )
    chain = infer.MCMC(
        kernel, num_warmup=200, num_samples=300, progress_bar=False, jit_model_args=True
    )
    times = []
    for seed in range(4):
        (x, y), pool = model.sample(theta, N, rng=seed), model.sample(theta, M, rng=9 + seed)[0]
        start = time.process_time()
        chain.run(jax.random.key(seed), x, y, pool)
        chain.get_samples()["means"].block_until_ready()
        times.append(time.process_time() - start)
    return min(times[1:])


def run():
    model, theta = tied(2)
    ours, _ = cpu(lambda: sr.excess_risk(model, theta, N, M, rtol=0.02, rng=0), 1)
    # To first order a replicate's risk is Σ w χ², which says how many a plain mean needs.
    shares = sr.fisher_information(model, theta).spectrum
    weights = (1 - shares) / (N + M * shares)
    count = 2 * np.square(weights).sum() / weights.sum() ** 2 / 0.02**2
    each = nuts_seconds(model, theta)
    note = f"projected: {count:,.0f} chains of {each:.2g} s"
    yield compare("Risk to 2%, 8 parameters, (100, 10⁴)", ours, "NumPyro", count * each, note)

    model, theta = tied(8, 3.0)
    for n, m in ((200, 2000), (200, 10**8)):
        seconds, _ = cpu(lambda n=n, m=m: sr.excess_risk(model, theta, n, m, rtol=0.02, rng=0), 1)
        yield compare(f"Risk to 2%, 53 parameters, ({n}, {m:,})", seconds)
    x, y = model.sample(theta, 2200, rng=0)
    seconds, _ = cpu(lambda: sr.BayesMixture(model).fit(x[:200], y[:200], x[200:]), 1)
    yield compare("`BayesMixture.fit`, 53 parameters, 200 + 2,000 rows", seconds)

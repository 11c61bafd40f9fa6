"""A few hundred cells that stand in for many thousands, where a posterior is narrow.

The fits of large training sets stay within a few deviations of their limit. There a likelihood
depends on the law of the cells through a few moments alone, and a sample of the cells can be
weighted to have those exactly.
"""

from dataclasses import replace

import numpy as np

from ..numerics.quadrature import balanced, thin
from .landscape import Landscape
from .sources import Source

_MAX_PARAMETERS = 12  # the moments are as many as their square
_TESTS = 16


def thinned(source: Source, landscapes: list[Landscape], tolerance: float) -> Source:
    """The source on fewer cells, if its log-likelihoods then move by less than `tolerance`."""
    size = max(landscape.space.size for landscape in landscapes)
    count = 256 + 24 * len(landscapes) * size**2
    if not source.counted or size > _MAX_PARAMETERS or len(source.cells.x) < 3 * count:
        return source
    # A test of the features would tell the cells apart, and at an outpost the moments say nothing.
    if any(one.belief.weight == "auto" or len(one.outposts) for one in landscapes):
        return source
    cells, (mass,), rng = source.cells, source.cells.counts, np.random.default_rng(0)
    moments, tests = [], []
    for landscape in landscapes:
        own, (i, j) = np.eye(landscape.space.size), np.triu_indices(landscape.space.size)
        z = np.vstack([own, own[i] + own[j], 1.5 * rng.normal(size=(_TESTS, len(own)))])
        steps, far = z @ landscape.main.root[0].T, landscape.peaks().center[1:]
        points = np.vstack([landscape.center + steps, landscape.center - steps, far])
        ratio = landscape.log_ratio(
            source.kind, landscape.space.constrain(points), cells.x, cells.y
        )
        ahead, behind, rivals = np.split(ratio, [len(z), 2 * len(z)], 1)
        odd, even = ahead - behind, ahead + behind
        moments += [odd[:, :-_TESTS], even[:, :-_TESTS], odd[:, i] * odd[:, j], rivals]
        tests.append(ahead[:, -_TESTS:])
    statistics, test = np.hstack(moments), np.hstack(tests)
    statistics -= mass @ statistics
    # Cells that weigh much in some moment are the likelier to be kept.
    reach = 1 + np.nanmean(np.square(statistics) / (mass @ np.square(statistics)), 1)
    if not np.isfinite(reach).all():
        return source
    index, share = thin(mass * reach, count)
    share /= reach[index]
    share = balanced(share / share.sum(), statistics[index])
    error = source.size * np.abs(share @ test[index] - mass @ test).mean()
    return replace(source, fewer=(index, share)) if error < tolerance else source

"""`Truth`: a model at one θ, with the quadrature rules that stand in for its law."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
from scipy.special import softmax

from ..models.discriminant import Discriminant, overlap
from ..models.family import Family, Nodes
from ..models.lumps import Form
from ..models.real_labels import FINEST
from ..models.space import Theta, Thetas
from ..numerics.arrays import Array, blocks, log_sum_exp
from ..numerics.quadrature import MAX_GRID_DIMENSION
from .clouds import Clouds, NormalCloud
from .memory import digest, recall
from .nodes import grid_knee, grid_nodes, lattice_nodes, line_nodes
from .scores import NumericalScores


@dataclass(frozen=True)
class Rule:
    """A discrete stand-in for p_θ(x, y): nodes in x, and at each a few labels.

    Attributes
    ----------
    x, mass : (nodes, features) and (nodes,)
    y, log_p : (labels, nodes)
        The classes, or nodes for a real label, and their log probabilities given x.
    exact : bool
        False if the nodes are random.
    tried : int
        How many nodes these were picked from, if they were.
    """

    x: Array
    mass: Array
    y: Array
    log_p: Array
    exact: bool = True
    tried: int = 0

    def take(self, index: slice | Array | int) -> Rule:
        return Rule(
            self.x[index], self.mass[index], self.y[:, index], self.log_p[:, index], self.exact
        )

    @property
    def cells(self) -> tuple[Array, Array, Array]:
        """Every pair of a node and a label, as flat rows x, y and their masses."""
        x = np.tile(self.x, (len(self.y), 1))
        return x, self.y.ravel(), (self.mass * np.exp(self.log_p)).ravel()


class Truth:
    """The law p_θ(x, y), ready for integration. `patience` scales the time for random rules."""

    def __init__(
        self, model: Family, theta: Theta, *, pilot_size: int = 2**14, patience: float = 1.0
    ) -> None:
        self.model, self.theta, self.thetas = model, theta, Thetas.of(theta)
        self._pilot_size, self.patience = pilot_size, patience
        self._nodes: dict[int, Nodes] = {}
        self._rules: dict[tuple[int, bool], Rule] = {}

    @cached_property
    def pilot(self) -> tuple[Array, Array]:
        """Fixed draws, which show where the mass lies."""
        size = min(self._pilot_size, 2**22 // self.model.n_features)
        return self.model.generate(self.theta, size, np.random.default_rng(0))

    @cached_property
    def groups(self) -> list[Array]:
        """The pilot's features, by class."""
        x, y = self.pilot
        return [x[y == k] for k in range(len(self.model.labels))] or [x]

    @cached_property
    def _digest(self) -> bytes:
        return digest(self.model, self.theta)

    def shared[T](self, name: str, compute: Callable[[], T]) -> T:
        """``compute()``, or a copy of what it gave under this `name` for an equal law."""
        key = self._digest, self._pilot_size, self.patience, name

        def unchanged() -> bool:
            """A result may hold this truth for long after the call that made it."""
            return self.model.trusted or digest(self.model, self.theta) == self._digest

        return recall(key, compute, unchanged)

    @cached_property
    def clouds(self) -> Clouds:
        return Clouds(self.model, self.thetas, *self.pilot)

    @cached_property
    def numerical_scores(self) -> NumericalScores:
        return NumericalScores(self.model, self.theta, *self.pilot, self.shared)

    @cached_property
    def discriminant(self) -> Discriminant | None:
        """The classes in a few coordinates, if they are normal with linear log odds at any θ."""
        model = self.model
        # With few features a grid is as good.
        if model.trusted or not model.classes or model.n_features <= MAX_GRID_DIMENSION:
            return model.discriminant(self.theta)
        clouds = [cloud for cloud in self.clouds.of_classes if isinstance(cloud, NormalCloud)]
        if len(clouds) < self.clouds.count or not Form.of(model).linear:
            return None
        (center, frame, whiten), centers = clouds[0], np.array([c.center for c in clouds])
        if any(np.abs(c.frame @ whiten - np.eye(len(frame))).max() > 1e-6 for c in clouds):
            return None
        peaks = np.diag(model.log_table(self.thetas, centers)[:, 0])

        def place(z: Array) -> Array:
            return np.asarray(center + z @ frame)

        def scores(z: Array, k: int) -> Array:
            return self.scores(place(z), np.full(len(z), k))

        return Discriminant(softmax(peaks), (centers - center) @ whiten, scores, place)

    @cached_property
    def label_error(self) -> float:
        """The typical error in the log of the integral over a real label."""
        if self.model.classes is not None or self.model.trusted:
            return 0.0
        x = self.pilot[0][:128]
        old, new = (self.model.label_rule(self.thetas, x, k)[1] for k in (0, FINEST))
        # Bisection stops where it may, which leaves noise in the integrals of the scores.
        noise = 1e-7 * (len(old) > 100)
        return max(float(np.abs(log_sum_exp(old) - log_sum_exp(new)).mean()), noise)

    @property
    def score_error(self) -> float:
        """The relative error in a mean square of the numerical scores computed so far."""
        own = self.numerical_scores.error
        # A kink makes a score jump, which the rule for a real label sees only to first order.
        return max(own, self.label_error ** (0.5 if own > 1e-9 else 1))

    def scores(self, x: Array, y: Array) -> Array:
        """∇ log p_θ(x, y) in the free entries, as (rows, parameters)."""
        known = self.model.scores(self.theta, x, y)
        return self.numerical_scores(x, y) if known is None else known

    def split_scores(self, rule: Rule) -> tuple[Array, Array]:
        """∇ log p_θ(x) as (nodes, parameters), and ∇ log p_θ(y | x) with labels in front."""
        x, y, _ = rule.cells
        held = rule.log_p.ravel() > -100
        if held.all():
            joint = self.scores(x, y)
        else:
            joint = np.zeros((len(y), self.model.space.size))
            joint[held] = self.scores(x[held], y[held])
        joint = joint.reshape(*rule.y.shape, self.model.space.size)
        marginal = np.einsum("kb,kbd->bd", np.exp(rule.log_p), joint)
        return marginal, joint - marginal

    def score_blocks(self, rule: Rule) -> Iterator[tuple[Rule, Array, Array]]:
        """Parts of `rule` with their `split_scores`, in bounded memory."""
        for part in blocks(len(rule.x), len(rule.y) * self.model.space.size, size=2**21):
            piece = rule.take(part)
            yield piece, *self.split_scores(piece)

    @property
    def row_cost(self) -> float:
        """Rough seconds to add one row's scores to a matrix."""
        size = self.model.space.size
        each = 0.0 if self.model.trusted else self.numerical_scores.cost
        return 3e-7 + each + size * 2e-8 + size**2 * 2e-11

    def cost(self, rule: Rule) -> float:
        """Rough seconds to make `rule`, and to accumulate a matrix of scores over it."""
        total = int(np.count_nonzero(rule.log_p > -100)) * self.row_cost
        return total + (0 if rule.exact else max(rule.tried, len(rule.x)) * self.clouds.cost)

    def on(self, nodes: Nodes, level: int = 0) -> Rule:
        """Complete nodes in x to a rule, dropping those with no mass."""
        held = nodes.mass > 1e-300
        x, mass = nodes.x[held], nodes.mass[held]
        y, log_mass = (a[:, 0] for a in self.model.label_rule(self.thetas, x, level))
        if (pole := (log_mass == np.inf).any(0)).any():  # a draw that was rounded onto it
            inside = np.nextafter(x[pole], np.median(x, 0))
            x[pole] = np.where(self.model.discrete, x[pole], inside)
            y, log_mass = (a[:, 0] for a in self.model.label_rule(self.thetas, x, level))
        return Rule(x, mass / mass.sum(), y, log_mass - log_sum_exp(log_mass), nodes.exact)

    def drawn(self, count: int, rng: np.random.Generator, level: int = 0) -> Rule:
        """A rule on `count` random points; `level` refines the nodes for a real label."""
        x, _ = self.model.generate(self.theta, count, rng)
        return self.on(Nodes(x, np.ones(count), exact=False), level)

    def scattered(self, level: int, seed: int, *, for_hessians: bool = False) -> Rule:
        """A random rule that reaches where the classes are in doubt, however far apart they are.

        Its sums are unbiased, and each `seed` gives an independent one. If `for_hessians`, it
        need only integrate what vanishes with that doubt.
        """
        count = max(2**10, 2 ** int(np.log2(2 * self.model.space.size))) << level
        rng = np.random.default_rng([2, seed])
        if self.model.classes is None:  # each node has dozens of labels
            return self.on(self.clouds.bulk(count // 4, rng), 1)
        if not (for_hessians and self.clouds.bridges):
            return self.on(self.clouds.nodes(count, count, rng))
        rule = self.on(self.clouds.nodes(count // 8, 2 * count, rng))
        # Of the nodes that add little, a few stand in for the rest.
        doubt = rule.mass * overlap(np.exp(rule.log_p))
        chance = np.fmin(
            1, 3 * (doubt / doubt.max()) * doubt.sum() / (doubt @ (doubt / doubt.max()))
        )
        kept = replace(rule, mass=rule.mass / chance).take(rng.random(len(chance)) < chance)
        return replace(kept, tried=len(chance))

    def grids(self, *, for_hessians: bool = False) -> bool:
        """Whether the rules are fixed nodes whose levels converge fast enough to show the error."""
        if for_hessians and (nodes := self.model.hessian_nodes(self.theta, 0)):
            return nodes.exact
        if self.model.n_features == 1 or self.model.discrete.all():
            return self.nodes(0).exact
        if self.model.n_features > MAX_GRID_DIMENSION or self.model.discrete.any():
            return False
        return self.nodes(1).exact and abs(self.nodes(1).mass.sum() - 1) < 1e-6

    def rule(self, level: int, *, for_hessians: bool = False) -> Rule:
        """The rule at `level`; a higher level is finer. `for_hessians` allows a cheaper one."""
        if (key := (level, for_hessians)) not in self._rules:
            if not for_hessians:
                self._rules[key] = self.on(self.nodes(level), level)
            elif nodes := self.model.hessian_nodes(self.theta, level):
                self._rules[key] = self.on(nodes, level)
            else:
                self._rules[key] = self.rule(level)
        return self._rules[key]

    def nodes(self, level: int) -> Nodes:
        """The nodes in x at `level`, with their masses as the density gives them."""
        if level not in self._nodes:
            self._nodes[level] = self.model.nodes(self.theta, level) or self._builder(level)
        return self._nodes[level]

    @cached_property
    def _builder(self) -> Callable[[int], Nodes]:
        model, thetas = self.model, self.thetas
        if model.discrete.all() and (cells := lattice_nodes(model, thetas, self.pilot[0])):
            return partial(_same, cells)
        if not model.discrete.any() and model.n_features == 1:
            return partial(
                line_nodes, model, thetas, self.groups, self._integrands, self.label_error
            )
        if not model.discrete.any() and model.n_features <= MAX_GRID_DIMENSION:
            fills_space = np.linalg.eigvalsh(np.corrcoef(self.pilot[0].T))[0] > 1e-14
            if fills_space:
                knee = grid_knee(model, thetas, self.groups)
                grid = partial(grid_nodes, model, thetas, self.groups, knee)
                if abs(grid(1).mass.sum() - 1) < 3e-3:
                    return grid
        return self._bulk

    def _bulk(self, level: int) -> Nodes:
        return self.clouds.bulk(2 ** (13 + level), np.random.default_rng([1, level]))

    @cached_property
    def _score_scale(self) -> Array:
        x, y = self.pilot
        scale = np.sqrt(np.square(self.scores(x[:128], y[:128])).mean(0))
        return np.asarray(np.where(scale > 0, scale, 1.0))

    def _integrands(self, x: Array) -> Array:
        """What a rule must get right: the mass, the traces of I_X and I_XY − I_X, and the scores.

        Nodes then crowd about a place where a score only changes sign, as a Laplace law's does. A
        large training set is counts on them, and would otherwise stick its fit to the nearest.
        """
        y, log_mass = (a[:, 0] for a in self.model.label_rule(self.thetas, x))
        log_density = log_sum_exp(log_mass)
        log_p = np.fmax(log_mass - log_density, -np.inf)
        marginal, conditional = self.split_scores(Rule(x, log_density, y, log_p))
        unit = self._score_scale**-2
        traces = [marginal**2 @ unit, (np.exp(log_p) * (conditional**2 @ unit)).sum(0)]
        # The floor stops the refinement of a trace that is nothing but rounding noise.
        floor = 1e-10 * np.array([np.ones(len(x)), overlap(np.exp(log_p))])
        signed = (marginal + conditional) @ (unit**0.5 / np.arange(1, len(unit) + 1))
        lean = 2 + (np.exp(log_p) * np.tanh(signed / 8)).sum(0)
        values = np.vstack([traces + floor, lean]) * np.exp(log_density)
        return np.asarray(np.nan_to_num(values, posinf=0.0))


def _same(nodes: Nodes, level: int) -> Nodes:
    return nodes

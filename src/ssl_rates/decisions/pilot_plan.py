"""The best purchase on a pilot's learning curve, and how far the pilot bears it out."""

from dataclasses import replace
from typing import Any

from .curve import PilotCurve
from .purchase import Plan, choose
from .request import Request

FAR = 10
"""Times the pilot's labels, past which a plan is only a guide."""


def measure(loss: str) -> str:
    return "error rate" if loss == "zero_one" else f"{loss} loss"


def plan_on(curve: PilotCurve, loss: str, *, target_loss: float | None, **options: Any) -> Plan:
    """For a user's `options`. The rows owned are the pilot's by default."""
    options = {"n": curve.n, "m": curve.m} | options
    request = Request.of(target=target_loss, target_name="target_loss", **options)
    best = choose(curve.best, request, loss=loss, measure="held-out loss")
    owned, doubt = (max(1, best.total_n), best.total_m), ""
    notes = [
        f"The {measure(loss)} should then be {curve.loss(*owned).ranged()}, "
        f"a gain of {curve.gain(*owned).ranged()}."
    ]
    if target_loss is not None:
        labels = curve.labels_for(target_loss, best.total_m)
        notes.append(f"The labels that the target takes, in all: {labels.ranged(whole=True)}.")
        if labels.confidence_interval().high > FAR * curve.n:
            doubt = "It may take far more labels than planned, or be out of reach"
    if best.total_n > FAR * curve.n:
        doubt = "That is far beyond the pilot"
    notes += [f"{doubt}: buy part of it, and assess again."] * bool(doubt)
    return replace(best, reliable=not doubt, notes=(*notes, *best.notes))

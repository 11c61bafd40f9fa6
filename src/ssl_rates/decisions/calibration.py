"""`Calibration`: an outlook, rescaled by short simulations."""

from dataclasses import dataclass
from typing import Any

from ..numerics.arrays import Array
from .outlook import Outlook


@dataclass
class Calibration:
    outlook: Outlook

    def risk(self, n: Any, m: Any) -> Array:
        return self.outlook.risk(n, m)

"""Optional dependencies, imported on use."""

from importlib import import_module
from typing import Any


def require(module: str, extra: str) -> Any:
    """Import `module`, or name the extra that provides it."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise ImportError(
            f"this needs {module.partition('.')[0]}: install ssl_rates with its {extra!r} extra, "
            f'as in pip install ".[{extra}]"'
        ) from error

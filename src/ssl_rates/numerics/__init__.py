"""Numerical tools that know nothing of models or learning."""

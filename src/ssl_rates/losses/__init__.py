"""Losses: how each turns a predictive law into a decision, and what that costs."""

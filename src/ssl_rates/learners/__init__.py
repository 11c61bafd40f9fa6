"""Learners: from a user's arrays to a predictive law."""

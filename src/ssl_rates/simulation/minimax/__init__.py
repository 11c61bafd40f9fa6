"""Lemma 5: the minimax risk of a one-parameter model."""

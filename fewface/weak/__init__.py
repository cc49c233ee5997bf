"""Objectives for votes, clip labels, action units, valence and arousal."""

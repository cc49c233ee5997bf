"""Federations on one machine: partitions, recipes, runs and reports."""

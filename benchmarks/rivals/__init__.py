"""The rounds of bench-speed, written for other simulators. Each prints its seconds and loss for every round."""

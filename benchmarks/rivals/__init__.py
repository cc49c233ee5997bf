"""The rounds of bench-speed, written for other simulators. Each prints every round's seconds and loss."""

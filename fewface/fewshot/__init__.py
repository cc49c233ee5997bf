"""Episodes, heads and episodic objectives."""

"""All that leans on Flower's internals or starts its processes."""

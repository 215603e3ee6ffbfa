"""The rackfit SDK."""

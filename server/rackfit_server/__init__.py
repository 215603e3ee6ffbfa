"""The rackfit server and command line. Programs should import `rackfit`, not this."""

"""What a source says about a cluster: the value that sources hand to the state."""

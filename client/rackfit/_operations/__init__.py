"""Each client method, written once as a plan that both clients run (see `_calls`)."""

"""Where inventory comes from. Each source feeds one cluster."""

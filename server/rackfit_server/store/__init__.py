"""Durable keys and values for each cluster, in SQLite or etcd. It does not read the values."""

"""Workloads and servers that several benchmarks use."""

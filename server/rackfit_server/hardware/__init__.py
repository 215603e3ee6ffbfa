"""Kinds of GPU: their names, their sizes, and when two are the same."""

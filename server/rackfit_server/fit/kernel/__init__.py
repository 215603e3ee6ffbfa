"""The compiled part of the engine. It sees only integers, laid out as in layout.py."""

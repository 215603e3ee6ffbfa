"""The state as clients receive it, encoded once for all readers."""

"""The SDK's source. `generate.py` makes `_sync` from it, apart from `runtime.py`, which each has its own of."""

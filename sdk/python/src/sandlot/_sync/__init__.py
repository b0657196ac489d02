"""Made from `_async` by `generate.py`, apart from `runtime.py`."""

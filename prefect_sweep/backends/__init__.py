"""One folder for each scheduler, listed in `registry.py`. `base.py` holds their contract."""

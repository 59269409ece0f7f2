"""The `prefect-sweep` command. `app.py` lists its commands."""

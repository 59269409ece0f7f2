"""What Python programs call, with no Prefect server: sweeps in the background, and the executor."""

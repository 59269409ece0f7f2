"""Features beside sweeps. Nothing below this package knows of them."""

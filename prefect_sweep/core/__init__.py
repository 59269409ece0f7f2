"""What a sweep means and every decision about it, as pure functions with no I/O."""

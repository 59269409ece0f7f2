"""A job's states, and the decisions that move it between them."""

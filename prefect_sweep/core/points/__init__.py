"""From a spec's parameters to points, and from a point to what its jobs run."""

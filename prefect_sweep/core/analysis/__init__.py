"""From samples to speedups, winners and cautions."""

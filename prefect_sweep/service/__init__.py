"""The parts of what users do to sweeps: calling, merging a plan into a run, moving a run here."""

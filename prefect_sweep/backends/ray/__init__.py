"""Ray: sweeps as Ray jobs, or as tasks on its workers."""

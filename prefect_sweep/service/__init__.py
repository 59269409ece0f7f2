"""What users do to sweeps: enqueue, advance, cancel, retry, delete, doctor and dry run."""

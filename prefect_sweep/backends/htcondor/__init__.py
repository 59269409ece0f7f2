"""HTCondor, with a cluster of jobs for each batch."""

"""What the importers of sbatch scripts and of HTCondor submit files share."""

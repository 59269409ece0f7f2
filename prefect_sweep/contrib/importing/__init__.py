"""What the importers of scripts, submit files and configs share."""

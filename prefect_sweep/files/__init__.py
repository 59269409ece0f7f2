"""Reading and writing files, with no knowledge of jobs or schedulers."""

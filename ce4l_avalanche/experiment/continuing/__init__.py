"""Going on from a finished run, with the tasks that are new to it."""

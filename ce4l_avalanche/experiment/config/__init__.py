"""From gin files and flags to the settings of one run."""

"""What the layouts of several data sets share."""

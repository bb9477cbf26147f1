"""Finding what is wrong with a data folder."""

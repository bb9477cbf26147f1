"""Stand-in data. It proves that the mechanics work, and says nothing about any method."""

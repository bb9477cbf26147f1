"""Feature files, and the cache of their rows."""

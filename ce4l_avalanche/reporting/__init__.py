"""From the results of runs to tables and figures."""

__all__: list[str] = []

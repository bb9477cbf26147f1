"""Files on disk to plain records. Internal: the benchmarks and the command line are its public face."""

__all__: list[str] = []

"""Continual robot imitation: the scenario, its policy, and the simulators that score it."""

"""Chatkeep's benchmarks. `scripts/bench NAME` runs the package of that name, whose docstring gives its method."""

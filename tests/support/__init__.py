"""Real servers and databases for the tests and benchmarks, all on loopback."""

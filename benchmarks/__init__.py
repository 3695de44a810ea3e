"""owod beside its peers, timed in one run: `python -m benchmarks NAME [--json]`."""

"""nearkin beside its peers: run `python -m benchmarks --help`."""

"""The benchmark: `make bench`, or `python -m tests.bench --help`. docs/performance.md gives its method."""

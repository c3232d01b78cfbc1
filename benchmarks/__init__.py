"""Time cycnn and its peers side by side, on Linux. Start with ``python -m benchmarks --help``."""

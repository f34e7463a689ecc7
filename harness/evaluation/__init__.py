"""Testing, timing and profiling a file, and judging it against a rival."""

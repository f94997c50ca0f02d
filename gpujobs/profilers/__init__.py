"""Tools that wrap a run's program, and what is read from their output."""

"""What a million curves would cost an H100, from XLA's own GPU compiler on a machine that needs no GPU."""

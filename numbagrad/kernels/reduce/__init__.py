"""Running totals and counts. Plain reductions are generated loops."""

"""Cases, their dataflow, and the cuts and rewrites that shrink them. Knows no backend."""

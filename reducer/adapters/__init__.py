"""One file per backend. Each is a leaf: loaded by path, and copied into result folders."""

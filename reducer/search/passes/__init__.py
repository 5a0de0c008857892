"""One file per family of edits. `table` lists them all."""

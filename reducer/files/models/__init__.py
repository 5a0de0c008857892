"""From a file, folder or zip to a sorted, uniquely named model whose weights are stored."""

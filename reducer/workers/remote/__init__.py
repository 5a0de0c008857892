"""`via=COMMAND`: a backend's processes on another machine, over the command's stdin and stdout."""

"""Runs models on compilers and runtimes, each in a worker process."""

"""Reads users' models and tensors, and generates inputs. Runs no backend, prints nothing."""

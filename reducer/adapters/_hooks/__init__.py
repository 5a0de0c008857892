"""The hooks of an adapter that only the reducer calls, where they are too long to ship with it.

A worker loads the file here in place of the adapter of the same name, so that file also offers
what the adapter has. A result's `adapter.py` is the adapter alone. Imports are relative, since
workers load this folder by path.
"""

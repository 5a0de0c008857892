"""The result folder: model, data, script and reports."""

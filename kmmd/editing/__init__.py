"""Putting penalties into a model's graph, taking them out, and exporting what is left."""

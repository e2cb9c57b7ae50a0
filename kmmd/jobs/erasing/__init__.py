"""Erasing a nuisance from frozen embeddings: the paper's section 3.3, with no label."""

"""What training needs around the engine: running totals, the global batch, and batches."""

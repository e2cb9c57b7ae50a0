"""Checking a saved model on new rows: its verdict, its accuracy, and whether the rows moved."""

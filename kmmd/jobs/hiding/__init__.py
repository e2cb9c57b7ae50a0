"""Predicting from a table through a small discrete code that hides some of its columns."""

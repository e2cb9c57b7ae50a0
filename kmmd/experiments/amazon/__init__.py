"""Section 3.1: sentiment learnt on one kind of product, and scored on another."""

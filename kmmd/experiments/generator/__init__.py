"""Section 3.4: a generator trained on the MMD between its samples and real digits."""

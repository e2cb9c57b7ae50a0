"""Section 3.3: autoencoders whose code does not tell a noisy digit from a clean one."""

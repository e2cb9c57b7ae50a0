"""Section 3.2: features of faces that keep the person and lose the lighting."""

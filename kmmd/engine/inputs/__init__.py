"""What users hold (arrays, frames, names, masks) becomes a batch, by one set of rules."""

"""The audit: attackers that try to read a nuisance, and what they found."""

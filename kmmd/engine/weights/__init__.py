"""The weights of the pairs of rows: for groups, for two samples, and for a continuous nuisance."""

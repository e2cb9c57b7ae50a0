"""The jobs on a user's own rows, the workflow that they share, and opening what they saved."""

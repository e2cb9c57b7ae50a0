"""What every other part uses: checks of arguments, safe files, resuming, warnings and saving."""

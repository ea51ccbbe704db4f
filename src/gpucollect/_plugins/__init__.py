"""What a plugin declares, how it is found, and how its settings are read."""

"""Sources that belong to no vendor. They load through entry points like any plugin."""

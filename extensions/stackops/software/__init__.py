"""Read a user's environment from its files, without running or importing any of them."""

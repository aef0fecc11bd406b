"""Read what the rules need from files and nodes, and have the rules judge it."""

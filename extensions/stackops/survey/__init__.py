"""Record the GPU software of a site, its modules and who uses them, in one SQLite file."""

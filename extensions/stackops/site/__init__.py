"""The files in which a site describes itself."""

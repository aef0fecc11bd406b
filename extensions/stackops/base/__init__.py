"""What every other folder needs: errors, paths, files and node ranges."""

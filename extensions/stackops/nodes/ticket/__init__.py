"""Read what a paste shows of the user's software, job and errors."""

"""The errors with which a recipe stops an install."""

from spack.package import ProcessError


class SiteMustSupply(ProcessError):
    """An archive or a system package is missing, and the message says how to supply it.

    A ProcessError is the one kind that Spack's installer prints without a traceback.
    """


class NotAsRequested(ProcessError):
    """The install ended without an error, but the result is not what the spec names."""

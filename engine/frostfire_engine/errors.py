"""Failures that are shown to the user as they stand."""


class UserError(Exception):
    """Its text is one sentence that names the cause and the remedy."""


class GpuError(UserError):
    """The card failed or vanished; the same request may still succeed on the CPU."""


class CancelledError(Exception):
    """The user stopped the work."""

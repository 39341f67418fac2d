"""Errors that a user can act on. Only the command line turns them into exit codes."""


class OsdscError(Exception):
    """Work that was started and failed."""


class InputError(OsdscError, ValueError):
    """Input or settings that cannot work, however often they are tried."""

"""The one exception that a user can cause."""


class InputError(ValueError):
    """A file, an option or an optical value cannot be used. The message is one line that says what to do."""


class Cancelled(Exception):
    """The caller asked for a restoration to stop."""

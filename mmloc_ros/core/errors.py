"""The exception that is reported to users as a message, without a traceback."""


class InputError(Exception):
    """Invalid input. The message names the cause and, if known, the file and the location."""

"""The one exception that stands for a user's mistake."""


class InputError(ValueError):
    """A file, sentence or setting cannot be used. The message says where and why."""

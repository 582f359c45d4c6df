"""The one exception that stands for a user's mistake."""


class InputError(ValueError):
    """The `ValueError` for a file or an argument that cannot be used. It says which, and why."""

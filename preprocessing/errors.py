"""Exceptions whose messages are shown to users."""

from collections.abc import Collection


class InputError(ValueError):
    """An invalid file, option or argument. The message is shown without a traceback."""


class ModelError(InputError):
    """A model or device cannot be loaded. Unlike other input errors, it aborts a batch."""


def check_choice(name: str, value: object, choices: Collection[str]) -> None:
    """Raise `InputError` unless the parameter `name` has a `value` in `choices`."""
    if value not in choices:
        raise InputError(f"{name} must be one of {', '.join(choices)}, not {value!r}.")

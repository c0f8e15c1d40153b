"""The exceptions that TensorFlow's ops raise, each also the built-in one that fits."""

__all__ = ["CancelledError", "InvalidArgumentError", "OpError", "OutOfRangeError"]


class OpError(Exception):
    """An op failed while it ran. The message is the last argument, as it is in TensorFlow."""

    def __str__(self) -> str:
        return self.message

    @property
    def message(self) -> str:
        return str(self.args[-1]) if self.args else ""


class InvalidArgumentError(OpError, ValueError):
    """An op cannot take this value."""


class OutOfRangeError(OpError, IndexError):
    """There is no such element: a dataset has ended, or a closed queue is empty."""


class CancelledError(OpError):
    """The queue has been closed."""

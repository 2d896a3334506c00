"""The error for a module that DeepSHAP cannot explain."""


class UnsupportedOperation(ValueError):
    """The module does something for which DeepSHAP has no rule."""

"""The warnings that asgm gives. Filter them by class, since their wording may change."""

__all__ = ["CacheWarning", "NoGainWarning", "SlowMethodWarning", "UnfamiliarInputWarning"]


class CacheWarning(UserWarning):
    """A result is computed again, because it cannot be cached or its entry is damaged."""


class NoGainWarning(UserWarning):
    """A rectifier did no better than its input on held-out rows, and so returns that input."""


class SlowMethodWarning(UserWarning):
    """There is a far quicker way to what was asked for, or to something close to it."""


class UnfamiliarInputWarning(UserWarning):
    """Some inputs or targets are unlike those that a rectifier was fitted on."""

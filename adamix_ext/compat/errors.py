"""Refusals that code written for the original catches, and code written for this package too."""


class FailedAssertion(AssertionError, ValueError):
    pass


class BadLabel(RuntimeError, ValueError):
    pass

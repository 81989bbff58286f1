from collections.abc import Iterable


class UserError(ValueError):
    """A fault that the user can mend. A command prints the message alone, and exits with 1."""


def listed(items: Iterable[object], most: int = 8) -> str:
    """For a message: the first few items, and how many more there are."""
    words = [str(item) for item in items]
    more = f" and {len(words) - most} more" if len(words) > most else ""
    return ", ".join(words[:most]) + more


def counted(count: int, thing: str) -> str:
    return f"{count:,} {thing}{'' if count == 1 else 's'}"


def printable(name: str) -> str:
    """A file's name as UTF-8 text, with escapes for bytes of another encoding."""
    return name.encode(errors="surrogateescape").decode(errors="backslashreplace")

"""Turns the names in files of earlier releases into today's."""

from collections.abc import Collection


def current_key(key: str, known: Collection[str]) -> str:
    """Of a state_dict. Release 0.1 called AdaMixUp's last layer fc.layer, and not fc."""
    before, found, after = key.rpartition(".layer.")
    plain = f"{before}.{after}"
    return plain if found and key not in known and plain in known else key

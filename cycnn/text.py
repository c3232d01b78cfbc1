"""Keeping names that come from files from controlling a terminal."""

import re

# Controls, line separators, direction overrides, and the stand-ins for undecodable bytes.
_UNSAFE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Spell out control characters as backslash escapes."""
    return text if text.isprintable() else _UNSAFE.sub(lambda m: ascii(m[0])[1:-1], text)

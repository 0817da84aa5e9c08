import os
from collections.abc import Mapping
from typing import Any

from keel.errors import InvalidInputError

PathLike = str | os.PathLike[str]


def path_text(path: PathLike) -> str:
    text = os.fspath(path)
    if "\0" in text or text.encode(errors="replace").decode() != text:
        raise InvalidInputError(f"the path {text!r} has a null character or is not UTF-8")
    return text


def _text(value: Any) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, tuple | list):
        return ",".join(map(_text, value))
    return path_text(value) if isinstance(value, os.PathLike) else str(value)


def as_flags(options: Mapping[str, Any]) -> dict[str, str]:
    """Keyword arguments, as the command's flags and their values. None leaves one out."""
    return {
        key.replace("_", "-"): _text(value).replace(",", "x") if key == "size" else _text(value)
        for key, value in options.items()
        if value is not None
    }

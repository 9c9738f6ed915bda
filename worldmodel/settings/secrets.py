"""Keys, tokens and passwords among the user's settings, which are used but never written down."""

import json
import os
import re
from collections.abc import Iterator
from typing import Any

from worldmodel.errors import UserError

PLACEHOLDER = "<secret>"
# A sweep hands its runs their secrets in this variable, as a JSON list in `find_secrets`' order.
SECRETS_VARIABLE = "WORLDMODEL_SECRETS"
_SECRET_NAME = re.compile(
    r"(^|_)(secret|password|passwd|passphrase|credentials?)(_|$)"
    r"|(^|_)((api|access|private|secret|auth)?(key|token)|pwd|auth|authorization)$"
)
# These name an entry of a dictionary.
_ENTRY_NAME = re.compile(r"(obs|observation|image|pixel|state|action|reward|goal|info|mask)s?_key$")
_PASSWORD_IN_URL = re.compile(r"://[^/\s:@]*:[^/\s]+@")


def is_secret(name: object, value: Any) -> bool:
    if isinstance(value, str) and _PASSWORD_IN_URL.search(value):
        return True
    could_be = isinstance(value, str) or (isinstance(value, int) and value >= 1000)
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", "_", str(name)).lower()
    return (
        could_be
        and value != ""
        and bool(_SECRET_NAME.search(words))
        and not _ENTRY_NAME.search(words)
    )


def find_secrets(values: Any, name: object = "", path: str = "") -> Iterator[tuple[str, Any]]:
    """Each secret or placeholder in flat or nested settings, with its dotted path."""
    if isinstance(values, dict):
        for key, value in values.items():
            yield from find_secrets(value, _name(name, key), f"{path}.{key}".lstrip("."))
    elif isinstance(values, list | tuple):
        for value in values:
            yield from find_secrets(value, name, path)
    elif values == PLACEHOLDER or (_is_users(path) and is_secret(name, values)):
        yield path, values


def redact[T](values: T) -> T:
    """The settings with a placeholder for each secret."""
    return _replace(values, iter(lambda: PLACEHOLDER, None))


def reveal[T](values: T) -> T:
    """The settings that a sweep redacted for this process, whole again."""
    handed = os.environ.get(SECRETS_VARIABLE)
    return _replace(values, iter(json.loads(handed))) if handed else values


def scrub(text: str, values: Any) -> str:
    """A library's error message may quote the settings that it was given."""
    for _, secret in find_secrets(values):
        text = text.replace(repr(secret).strip("'\""), PLACEHOLDER).replace(
            str(secret), PLACEHOLDER
        )
    return text


def require_secrets(values: Any) -> None:
    if missing := [path for path, value in find_secrets(values) if value == PLACEHOLDER]:
        raise UserError(f"Secrets are not saved with a run. Give {', '.join(missing)} again.")


def _replace(values: Any, new: Iterator[Any], name: object = "", path: str = "") -> Any:
    if isinstance(values, dict):
        return {
            key: _replace(value, new, _name(name, key), f"{path}.{key}".lstrip("."))
            for key, value in values.items()
        }
    if isinstance(values, list | tuple):
        return type(values)(_replace(value, new, name, path) for value in values)
    return next(new, values) if any(find_secrets(values, name, path)) else values


def _name(outer: object, key: object) -> object:
    """All of a group such as `credentials` is secret."""
    return outer if re.search("secret|credential", str(outer).lower()) else key


def _is_users(path: str) -> bool:
    """Only the user's own environments and agents take secrets."""
    return bool(re.search(r"(^|\.)(kwargs|wrappers|agent)\.", path))

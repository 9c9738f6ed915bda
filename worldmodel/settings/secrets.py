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
# Anywhere in a setting's path, so that all of a group such as `auth` is secret.
_SECRET_NAME = re.compile(
    r"secret|password|passwd|passphrase|credential|(^|_)(pwd|pass|auth|authorization)(_|$)"
    r"|(api|access|private|auth|hf|licen[cs]e)_?(key|token)s?(_|$)"
)
_KEY_OR_TOKEN = re.compile(r"(^|_)(key|token)s?(_\d+|_value)?$")
# Under a name such as `obs_key` or `eos_token`, a plain word is a choice, and no secret.
_PLAIN_WORD = re.compile(r"<?[a-z]{1,12}([_/][a-z]{1,12}){0,2}>?")
_SECRET_IN_URL = re.compile(
    r"://[^/\s]+@|://\S+[?&]\w*(key|token|secret|password|sig)\w*=", re.IGNORECASE
)


def is_secret(path: str, value: Any) -> bool:
    if not (own := re.search(r"(^|\.)(kwargs|wrappers|agent)\.(.+:\w+\.)?(.+)", path)):
        return False  # only the user's own environments and agents take secrets
    if not ((isinstance(value, str) and value) or (isinstance(value, int) and value >= 1000)):
        return False
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", "_", own[4]).lower()
    if _SECRET_NAME.search(words) or _SECRET_IN_URL.search(str(value)):
        return True
    is_bare = own[4].rpartition(".")[2].lower() in ("key", "token")
    is_choice = isinstance(value, int) or _PLAIN_WORD.fullmatch(value)
    return is_bare or bool(_KEY_OR_TOKEN.search(words) and not is_choice)


def find_secrets(values: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """Each secret or placeholder in flat or nested settings, with its dotted path."""
    if isinstance(values, dict):
        for key, value in values.items():
            yield from find_secrets(value, f"{path}.{key}".lstrip("."))
    elif isinstance(values, list | tuple):
        for value in values:
            yield from find_secrets(value, path)
    elif values == PLACEHOLDER or is_secret(path, values):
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


def _replace(values: Any, new: Iterator[Any], path: str = "") -> Any:
    if isinstance(values, dict):
        return {
            key: _replace(value, new, f"{path}.{key}".lstrip(".")) for key, value in values.items()
        }
    if isinstance(values, list | tuple):
        return type(values)(_replace(value, new, path) for value in values)
    return next(new, values) if any(find_secrets(values, path)) else values

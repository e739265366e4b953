"""Redaction of credentials from messages and run records."""

import re

_SECRET_NAME_PATTERN = r"(?:password|token|secret|api_?key)"


def is_secret(setting: str) -> bool:
    """Return whether the name `setting` ends with a word for a credential, as `tracking.api_key` does."""
    return bool(re.search(rf"(?i)(?:^|[._]){_SECRET_NAME_PATTERN}$", setting))


def redact_credentials(text: str) -> str:
    """Return `text` without the values of secret settings, or the user, password and secret query values of URIs."""
    setting_pattern = rf"(?im)((?:^|[._]){_SECRET_NAME_PATTERN}=|^ *(?:\w+_)?{_SECRET_NAME_PATTERN}: )\S+"
    text = re.sub(setting_pattern, r"\1***", text)
    text = re.sub(r"(?<=://)(?!/)(?:[^\s/@:]*:[^\s]*|[^\s/]*)@", "", text)  # user:password@
    return re.sub(r"(?i)([?&;][\w-]*(?:password|passwd|pwd|token|secret|key|sig)[\w-]*=)[^&;\s'\"]*", r"\1***", text)

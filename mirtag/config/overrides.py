"""Translate command-line overrides to and from Hydra's override grammar."""

import os
import re
import shlex
from collections.abc import Iterable

from mirtag.core import registry
from mirtag.core.config_values import escape_interpolations
from mirtag.core.credentials import redact_credentials
from mirtag.errors import UsageError, make_unknown_name_error

CHOICE_GROUPS = (*registry.GROUPS, "protocol", "tune", "experiment")
# Keys whose values are paths or names, and are therefore always quoted.
_STRING_KEY = re.compile(r"(^|[._])(path|dir|music)$|^name$|^tracking\.(uri|experiment)$|^dask$|^features\.model$")
# A quoted string, or the text between the brackets, commas and colons of a list or mapping.
_VALUE_TOKEN = re.compile(r"""'[^']*'(?=\s*(?:[,\]}]|$))|"[^"]*"|[^\s\[\]{},:](?:[^\[\]{},:]*[^\s\[\]{},:])?""")
_SWEEPABLE_PATH_KEY = re.compile(r"dataset\..*|unlabelled\.path|features\.model")
_SWEEP_ELEMENT = re.compile(
    r"""(?:^|,) (?:
        \s* ( '(?:\\.|[^'\\])*' | "(?:\\.|[^"\\])*" ) \s* (?=,|$)  # quoted, as in Hydra's grammar
        | ( \[[^][]*\] (?=,|$)                                    # a list
            | (?: \$\{[^}]*\} | \\, | [^,] )* )                   # text up to a comma that is not escaped
    )""",
    re.VERBOSE,
)
_OVERRIDE = re.compile(r"(\+{0,2})([\w./@-]+)=(.*)", re.DOTALL)


def is_override(argument: str) -> bool:
    """Return whether the command-line `argument` has the form `key=value`, `+key=value` or `++key=value`."""
    return bool(_OVERRIDE.fullmatch(argument)) and not argument.startswith("-")


def get_override_key(override: str) -> str:
    """Return the dotted key of `override`, without any `+` or `~` prefix."""
    return override.partition("=")[0].lstrip("+~")


def reject_unused_overrides(overrides: Iterable[str], key_pattern: str, reason: str) -> None:
    """Raise `UsageError` with `reason` if any of `overrides` sets a key matching `key_pattern`, or one below it."""
    for override in overrides:
        if re.fullmatch(rf"({key_pattern})(\..+)?", get_override_key(override)):
            raise UsageError(f"{redact_credentials(override.lstrip('+'))} has no effect: {reason}. Remove it.")


def format_shell_command(arguments: Iterable[str]) -> str:
    """Format `arguments` as a `mirtag` shell command, without credentials or the escaping added for Hydra."""
    command = ["mirtag"]
    for argument in arguments:
        key, equals, value = argument.removeprefix("++").partition("=")
        if _STRING_KEY.search(key) and not re.search(r"['\\]", _strip_quotes(value)):
            value = _strip_quotes(value)
        command.append(redact_credentials(f"{key}{equals}{value}"))
    return shlex.join(command)


def translate_override(override: str, *, sweep: bool = False) -> str:
    """Return `override` in Hydra's grammar: paths and names are quoted, and a component's settings get `++`.

    With `sweep`, the commas in a path separate swept values.
    """
    if override.startswith("~"):
        return override
    match = _OVERRIDE.fullmatch(override)
    if not match:
        redacted = redact_credentials(override)
        raise UsageError(f"{redacted!r} is not an override; write key=value, such as dataset.path=labels.csv")
    prefix, key, value = match.groups()
    if key in CHOICE_GROUPS:
        _check_choices(key, value)
        return f"{key}={value}"
    if key.partition(".")[0] in CHOICE_GROUPS:
        prefix = "++"
    if _STRING_KEY.search(key):
        elements = [value]
        if sweep and _SWEEPABLE_PATH_KEY.fullmatch(key):
            elements = _split_sweep(value)
        value = ",".join(_quote_path(key, element) for element in elements)
    elif key == "dataset.synonyms":  # Hydra's grammar rejects names such as r&b, so this is passed as a YAML string
        value = _quote_string(_strip_quotes(value))
    elif not _is_parsable(value):
        value = _VALUE_TOKEN.sub(lambda token: token[0] if _is_parsable(token[0]) else _quote_string(token[0]), value)
    return f"{prefix}{key}={value}"


def register_plugin_dirs(overrides: Iterable[str]) -> None:
    """Register each `plugin_dir` in `overrides`. Call this before any component is looked up by name."""
    for override in overrides:
        value = override.partition("=")[2]
        if get_override_key(override) == "plugin_dir" and value not in ("", "null"):
            registry.add_plugin_dir(_strip_quotes(value))
    for group in CHOICE_GROUPS:
        registry.find_entries(group)  # rejects duplicate names, which Hydra would resolve silently


def move_password_to_environment(override: str) -> str:
    """Return `override`, unless it is a `tracking.uri` with credentials: move that to `MLFLOW_TRACKING_URI`.

    Hydra prints and stores its overrides, so it receives `tracking.uri=null` instead.
    """
    uri = override.partition("=")[2]
    if get_override_key(override) != "tracking.uri" or redact_credentials(uri) == uri:
        return override
    os.environ["MLFLOW_TRACKING_URI"] = _strip_quotes(uri)
    return "tracking.uri=null"


def _check_choices(group: str, value: str) -> None:
    """Raise `UsageError` unless each comma-separated name in `value` is a usable option of `group`.

    Skip the check if `value` uses other Hydra syntax, such as `glob(*)`.
    """
    options = registry.find_entries(group)
    if not re.fullmatch(r"[\w,-]+", value):  # other syntax, such as `glob(*)`, is validated by Hydra
        return
    for name in value.split(","):
        if name not in options:
            raise make_unknown_name_error(group, name, options)
        # Hydra would ignore the sweep of a preset that is itself a swept value.
        if group == "experiment" and "," in value and "sweeper" in options[name].load_config().get("hydra", {}):
            raise UsageError(f"{group}={name} is a sweep of its own; run it apart from the others")


def _split_sweep(value: str) -> list[str]:
    """Split `a,b` or `choice(a,b)`, but not an existing path. Hydra's parser would reject many unquoted paths."""
    if os.path.exists(os.path.expanduser(value)):
        return [value]
    value = re.sub(r"\Achoice\((.*)\)\Z", r"\1", value)
    elements = []
    for quoted, unquoted in _SWEEP_ELEMENT.findall(value):
        if os.sep == "\\" and "\\," in unquoted:  # a trailing path separator, not an escape
            elements += unquoted.split(",")
        elif not os.path.exists(unquoted):
            elements.append(quoted or unquoted.replace("\\,", ",").strip())
        else:
            elements.append(unquoted)
    return elements


def _quote_path(key: str, value: str) -> str:
    """Expand `~` in `value` and quote it for Hydra, unless it is already Hydra syntax."""
    if _is_hydra_syntax(key, value):
        return value
    return _quote_string(os.path.expanduser(value))


def _is_parsable(value: str) -> bool:
    """Return whether Hydra's override grammar accepts `value` as it is."""
    from hydra.core.override_parser.overrides_parser import OverridesParser
    from hydra.errors import HydraException

    if re.fullmatch(r"[\w.,-]*", value, re.ASCII):  # fast path: the parser takes milliseconds
        return True
    try:
        OverridesParser.create().parse_overrides([f"key={value}"])
    except HydraException:
        return False
    return True


def _is_hydra_syntax(key: str, value: str) -> bool:
    """Return whether `value` is quoted, null, a list, or has a `${now:...}` or `${hydra...}` interpolation.

    An existing path never is, and a list counts only for a `lyrics_path` key.
    """
    if os.path.exists(value):
        return False
    is_list = key.endswith("lyrics_path") and value.startswith("[") and value.endswith("]")
    return value == "null" or _is_quoted(value) or is_list or bool(re.search(r"\$\{(now|hydra)[:.]", value))


def _is_quoted(value: str) -> bool:
    return len(value) > 1 and value[0] == value[-1] and value[0] in "'\""


def _strip_quotes(value: str) -> str:
    return value[1:-1] if _is_quoted(value) else value


def _quote_string(text: str) -> str:
    """Single-quote `text` for Hydra, and escape its interpolations."""
    from hydra.core.override_parser.types import Quote, QuotedString

    return QuotedString(text=escape_interpolations(text), quote=Quote.single).with_quotes()

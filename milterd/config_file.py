"""Find the config file and read it. A wrong key or value names the file, the key and the fix."""

import os
import re
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from milterd.config import Config, Levels, RecipientConfig, Section
from milterd.errors import MilterdError
from milterd.system.sockets import parse_socket

DEFAULT_PATH = Path("/etc/milterd/milterd.yaml")
_MAX_FILE_BYTES = 1 << 20

S = TypeVar("S", bound=Section)


def _keys(section: type[Section], prefix: str = "") -> list[str]:
    keys = []
    for field in msgspec.structs.fields(section):
        keys.append(prefix + field.name)
        if isinstance(field.default, Section):
            keys += _keys(type(field.default), f"{field.name}.")
    return keys


def _unknown_key(place: str, name: str, known: list[str]) -> MilterdError:
    import difflib

    key = place + name
    likely = [other for other in known if other.endswith(f".{name}")] or difflib.get_close_matches(key, known, 1)
    siblings = [other for other in known if other.startswith(place) and "." not in other[len(place) :]]
    fix = f"did you mean {likely[0]}?" if likely else f"remove it, or use one of {', '.join(siblings)}"
    if key in known:
        fix = "write each part of the name on its own line, the second indented"
    elif re.search(r"(white|black|allow|block|deny|welcome)[_ -]?(list|sender)|senders$", name):
        fix = "remove it, and use `milterd senders allow` or `milterd senders block`"
    return MilterdError(f"{key!r} is not a setting", fix)


def _allowed(kind: Any) -> str:
    """Describe the values of a msgspec type."""
    match kind:
        case msgspec.inspect.UnionType():
            return _allowed(kind.types[0]) + ", or leave it out"
        case msgspec.inspect.IntType():
            return f"a whole number from {kind.ge} to {kind.le}"
        case msgspec.inspect.FloatType():
            low = f"above {kind.gt}" if kind.ge is None else f"of at least {kind.ge}"
            return f"a number {low} and " + (f"below {kind.lt}" if kind.le is None else f"at most {kind.le}")
        case msgspec.inspect.BoolType():
            return "true or false"
        case msgspec.inspect.VarTupleType():
            return 'a list of text, like ["a", "b"]'
        case msgspec.inspect.DictType():
            return 'a line for each recipient, like "@example.com": {tag_at: 8}'
        case msgspec.inspect.StructType():
            return "settings, each written as 'key: value' on its own line"
    return "text, in quotes if need be"


def _mistake(error: msgspec.ValidationError, given: Any, section: type[Section], prefix: str) -> MilterdError:
    """Reword msgspec's complaint, which ends with the path to the wrong value, for an admin."""
    problem, _, path = str(error).rpartition(" - at `$") if " - at `$" in str(error) else (str(error), "", "")
    kind: Any = msgspec.inspect.type_info(section)
    place = prefix
    for name in re.findall(r"\.(\w+)", path):
        kind = next(field.type for field in kind.fields if field.name == name)
        given, place = given[name], f"{place}{name}."
    if "unknown field" in problem:
        unknown = next(name for name in given if name not in kind.cls.__struct_fields__)
        return _unknown_key(place, unknown, _keys(section, prefix))
    if item := re.search(r"\[(\d+)\]", path):
        return MilterdError(f"item {int(item[1]) + 1} of {place[:-1]} is not text", "put it in quotes")
    found = {list: "a list", dict: "a section", type(None): "empty"}.get(type(given)) or repr(given)
    return MilterdError(f"{place[:-1] or 'the file'} is {found}", f"use {_allowed(kind)}")


def _validated(given: object, section: type[S], prefix: str = "") -> S:
    try:
        return msgspec.convert(given, section, strict=False)
    except msgspec.ValidationError as error:
        raise _mistake(error, given, section, prefix) from None


def _tidied(given: Any, default: object) -> Any:
    """Accept what people write for a setting with this default: an empty section, or one item in place of a list."""
    if isinstance(default, tuple) and isinstance(given, str):
        return [given]
    if not (isinstance(default, Section | dict) and isinstance(given, dict | None)):
        return given
    if isinstance(default, Section):
        return {name: _tidied(value, getattr(default, name, None)) for name, value in (given or {}).items()}
    # Each recipient's entry is checked by itself, because msgspec's path would leave out the recipient.
    entries = (given or {}).items()
    return {name: _validated(value or {}, RecipientConfig, f"policy.recipients.{name}.") for name, value in entries}


def _parse_yaml(raw: bytes) -> object:
    import yaml

    class Loader(yaml.SafeLoader):
        def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
            mapping = {}
            for key, value in node.value:
                name = str(key.value).lower() if isinstance(key, yaml.ScalarNode) else "?"
                if name in mapping:  # PyYAML would keep the last, and drop the first in silence.
                    raise MilterdError(f"line {key.start_mark.line + 1}: {name!r} appears twice", "merge the two")
                mapping[name] = self.construct_object(value, deep=True)
            return mapping

    # YAML would read 010 as 8 and 1:30 as 90.
    Loader.add_constructor(
        "tag:yaml.org,2002:int",
        lambda _, node: int(node.value) if re.fullmatch(r"[-+]?\d+(_\d+)*", node.value) else node.value,
    )
    try:
        return yaml.load(raw, Loader)
    except yaml.MarkedYAMLError as error:
        number = error.problem_mark.line if error.problem_mark else 0
        # YAML often notices a slip only at the next setting, which many lines of comments may follow.
        earlier = [at for at, line in enumerate(raw.splitlines()[:number], 1) if line.strip()[:1] not in b"#"]
        where = f"line {number + 1}" + (f", or line {earlier[-1]} before it" if earlier else "")
        fix = "indent with spaces like the lines around it, put a space after the colon, and quote text with : [ @ or *"
        if "\u00a0".encode() in raw:  # Pasted from a web page.
            fix = "the file has no-break spaces, so retype them as plain ones"
        raise MilterdError(f"{where}: {error.problem}", fix) from None
    except yaml.YAMLError:
        raise MilterdError("this is not UTF-8 text", "save it as UTF-8") from None
    except (RecursionError, ValueError, LookupError, AttributeError, TypeError):  # PyYAML lets these through.
        raise MilterdError("a value is nested too deeply, or is not of its YAML type", "put it in quotes") from None


def _check_levels(prefix: str, levels: Levels, given: set[str]) -> None:
    """Refuse a level that could never apply. One that is only inherited gives way to those that are given."""
    tag_at, hold, reject = levels
    for name, points in (("quarantine_at", hold), ("reject_at", reject)):
        if name in given and points and points < tag_at:
            raise MilterdError(f"{prefix}{name} is {points:g}", f"use a number of at least {tag_at}, which is tag_at")
    if "quarantine_at" in given and hold and reject and reject <= hold:
        raise MilterdError(
            f"{prefix}reject_at is {reject}, so nothing would be held", f"put it above {prefix}quarantine_at"
        )


def _check_together(config: Config) -> None:
    policy = config.policy
    _check_levels("policy.", policy.levels_for(), set(Levels._fields))
    for recipient, entry in policy.recipients.items():
        _check_levels(f"policy.recipients.{recipient}.", policy.levels_for(recipient), set(entry.given))
    if policy.holds_mail and config.quarantine.smtp is None:
        raise MilterdError("quarantine_at needs quarantine.smtp", "set it to a listener that does not call milterd")
    if config.spamd.socket and parse_socket(config.spamd.socket) == parse_socket(config.milter.socket):
        raise MilterdError("spamd.socket is the same as milter.socket", "give each its own")
    if not config.store or config.store[0] == "~" or "\0" in config.store:
        raise MilterdError(f"store is {config.store!r}", "write the folder's path in full")


def read_config(path: Path) -> Config:
    try:
        with path.open("rb") as file:
            raw = file.read(_MAX_FILE_BYTES + 1)
        if len(raw) > _MAX_FILE_BYTES:
            raise MilterdError("it is over 1 MiB, so it cannot be a config file", "check the path")
        config = _validated(_tidied(_parse_yaml(raw), Config()), Config)
        _check_together(config)
    except OSError as error:
        raise MilterdError(f"cannot read {path}: {error.strerror}", "check the path and its permissions") from None
    except MilterdError as error:
        raise error.within(path) from None
    return msgspec.structs.replace(config, store=str(path.absolute().parent / config.store))


def find_config(path: Path | None, store: Path | None) -> tuple[Config, Path | None]:
    """Apply --config and --store, and say which file was used.

    The machine's own config belongs to its own store, and is not used for another.
    """
    # Not exists(): a file that we may not look at is an error, not a reason to use the defaults.
    has_default = os.path.lexists(DEFAULT_PATH) or (
        DEFAULT_PATH.parent.is_dir() and not os.access(DEFAULT_PATH.parent, os.X_OK)
    )
    readable = has_default and (store is None or os.access(DEFAULT_PATH, os.R_OK))
    used = path or (DEFAULT_PATH if readable else None)
    config = read_config(used) if used else Config()
    if store is None:
        return config, used
    if path is None and store.resolve() != Path(config.store).resolve():
        config, used = Config(), None
    return msgspec.structs.replace(config, store=str(store.absolute())), used


def load_config(path: Path | None = None, store: Path | None = None) -> Config:
    return find_config(path, store)[0]

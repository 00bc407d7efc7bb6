"""YAML as people save it, read within fixed limits."""

import contextlib
import io
import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, composer, constructor, parser, reader, scanner
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode
from ruamel.yaml.representer import SafeRepresenter
from ruamel.yaml.resolver import VersionedResolver

from tfrl.common.errors import UsageError
from tfrl.config.text import decode

MAX_FILE_BYTES = 256 * 1024  # Not for a file that tfrl wrote, which may hold an environment's data.
MAX_REPEATED_VALUES = 20_000  # Through aliases.
MAX_DEPTH = 20

# A value this long is written as one line of JSON, which is YAML too and reads 100 times as fast.
_LONG = 2_000
_LONG_LINE = re.compile(rf"^(\w+): ([\[{{].{{{_LONG},}})$", re.MULTILINE)
_SWITCH = re.compile("yes|Yes|YES|no|No|NO|on|On|ON|off|Off|OFF")
_CODE_OR_DATE = re.compile(r"[-+]?0[\do][\d_]*|\d{4}-\d.*")


class _Reader(reader.Reader):
    """Takes tabs and no-break spaces as spaces in the layout. Values are copied as they are."""

    def peek(self, index: int = 0) -> str:
        character = super().peek(index)
        return " " if character in "\t\N{NO-BREAK SPACE}" else character

    def forward(self, length: int = 1) -> None:
        for _ in range(length):
            self.column += super().peek() == "\t"  # A tab indents as far as two spaces.
            super().forward()


class _Resolver(VersionedResolver):
    """YAML 1.2, except that `no` is false, and that `007` and dates are text."""

    def resolve(self, kind: Any, value: Any, implicit: Any) -> Any:
        if kind is ScalarNode and _CODE_OR_DATE.fullmatch(value):
            value = "text"
        elif kind is ScalarNode and _SWITCH.fullmatch(value):
            value = "true"
        return super().resolve(kind, value, implicit)


class _Representer(SafeRepresenter):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_scalar(self, tag: Any, value: Any, style: Any = None, anchor: Any = None) -> Any:
        """Quotes the text that any version of YAML might take for a number."""
        is_unclear = str(tag).endswith(":str") and re.match(r"[-+.\d]", value)
        return super().represent_scalar(tag, value, "'" if is_unclear else style, anchor)


def entries(path: Path) -> list[tuple[str, Any, str]]:
    """Each top-level key with its value, and its place for messages.

    Scalars outside mappings stay text, so that a setting's type decides what `no` or `1e3` means.
    """
    long_values = {}

    def set_aside(line: re.Match[str]) -> str:
        with contextlib.suppress(ValueError, RecursionError):
            long_values[line[1]] = json.loads(line[2])
            return f"{line[1]}:"
        return line[0]

    def value_of(node: Node) -> Any:
        if isinstance(node, MappingNode):
            return yaml.constructor.construct_document(node)
        return list(map(value_of, node.value)) if isinstance(node, SequenceNode) else node.value

    text = _LONG_LINE.sub(set_aside, _read_text(path))
    with _reading(text, path) as (yaml, root):
        if root is not None and not isinstance(root, MappingNode):
            problem = "expected one 'name: value' on each line, with a space after the colon"
            raise MarkedYAMLError(problem=problem, problem_mark=root.start_mark)
        return [
            (key.value, long_values.get(key.value) or value_of(node), _place(path, key.start_mark))
            for key, node in (root.value if root else ())
        ]


def load(text: str, source: object) -> Any:
    with _reading(text, source) as (yaml, root):
        return root and yaml.constructor.construct_document(root)


def dump(settings: Mapping[str, Any]) -> str:
    """Readers of YAML 1.1 and 1.2 take it alike."""
    texts = {name: json.dumps(x) for name, x in settings.items() if not isinstance(x, str)}
    long = {name: text for name, text in texts.items() if len(text) > _LONG + 1}
    yaml: Any = YAML(typ="safe", pure=True)
    yaml.Representer, yaml.version, yaml.default_flow_style = _Representer, (1, 1), False
    yaml.sort_base_mapping_type_on_output = yaml.allow_unicode = False
    yaml.width = 1 << 30
    stream = io.StringIO()
    yaml.dump({name: value for name, value in settings.items() if name not in long}, stream)
    lines = "".join(f"{name}: {text}\n" for name, text in long.items())
    return stream.getvalue().removeprefix("%YAML 1.1\n---\n") + lines


def _read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
            if b"format_version" in data[:100].replace(b"\0", b""):
                data += file.read()
            elif len(data) > MAX_FILE_BYTES:
                limit = f"{MAX_FILE_BYTES // 1024} KiB"
                raise UsageError(f"{path} is over the limit of {limit} for settings.")
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
    return re.sub(r"\r\n?", "\n", decode(data, path)[0])


@contextlib.contextmanager
def _reading(text: str, source: object) -> Iterator[tuple[YAML, Any]]:
    """Gives the document's root, whose nodes keep their lines and their text as it was typed."""
    yaml = YAML(typ="safe", pure=True)
    yaml.Reader, yaml.Resolver, yaml.max_depth = _Reader, _Resolver, MAX_DEPTH
    try:
        root = yaml.compose(text)
        _check(root)
        yield yaml, root
    except reader.ReaderError:
        raise UsageError(
            f"{source} holds a control character. Save it as plain text in UTF-8."
        ) from None
    except MarkedYAMLError as error:
        is_unclosed = isinstance(error, scanner.ScannerError) and error.context_mark
        mark = error.context_mark if is_unclosed else error.problem_mark
        raise UsageError(f"{_place(source, mark)}: {_cause(error)}.") from None
    except (YAMLError, ValueError, LookupError, AssertionError) as error:  # As in `!!int x`.
        raise UsageError(f"{source} is not YAML: {error!r:.100}.") from None


def _check(root: Node | None) -> None:
    """Refuses aliases that multiply or contain themselves, and names that are not scalars."""
    waiting, seen, repeated = [(root, 1)] if root else [], set(), 0
    while waiting:
        node, depth = waiting.pop()
        children = [] if isinstance(node, ScalarNode) else node.value
        repeated += len(children) * (id(node) in seen)
        seen.add(id(node))
        if repeated > MAX_REPEATED_VALUES or depth > MAX_DEPTH:
            problem = f"aliases repeat over {MAX_REPEATED_VALUES:,} values or {MAX_DEPTH} levels"
            raise MarkedYAMLError(problem=problem, problem_mark=node.start_mark)
        if isinstance(node, MappingNode):
            for key in (key for key, _ in children if not isinstance(key, ScalarNode)):
                raise MarkedYAMLError(problem="a name must be text", problem_mark=key.start_mark)
            children = [value for _, value in children]
        waiting += [(child, depth + 1) for child in children]


def _cause(error: MarkedYAMLError) -> str:
    if isinstance(error, constructor.DuplicateKeyError):
        return re.sub(r'(?s).*?"(.*?)" with value.*', r"\1 is set twice; keep one", error.problem)
    if isinstance(error, composer.MaxDepthExceededError):
        return f"values are nested more than {MAX_DEPTH} deep"
    cause = ", ".join(filter(None, (error.context, error.problem)))
    if isinstance(error, scanner.ScannerError | parser.ParserError):
        cause += ". Write one 'name: value' on each line, with matching indents and brackets"
    return cause


def _place(source: object, mark: Any) -> str:
    return f"{source}, line {mark.line + 1}"

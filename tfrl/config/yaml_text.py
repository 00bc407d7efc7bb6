"""YAML as people save it, read within fixed limits."""

import re
from pathlib import Path
from typing import Any

import yaml

from tfrl.common.errors import UsageError
from tfrl.config.text import decode

MAX_FILE_BYTES = 256 * 1024
MAX_VALUES = 20_000  # With every alias expanded.
MAX_DEPTH = 20

_EXPONENT = re.compile(r"^[-+]?(\d[\d_]*\.?\d*|\.\d+)[eE][-+]?\d+$")


class _Loader(yaml.SafeLoader):
    """Reads 1e-4 as a number and a date as text, and stops at deep nesting."""

    depth = 0
    blanks = "\t\N{NO-BREAK SPACE}"

    def peek(self, index: int = 0) -> str:
        """The scanner finds the layout here, but copies values from the text as it is."""
        character = super().peek(index)
        return " " if character in self.blanks else character

    def forward(self, length: int = 1) -> None:
        for _ in range(length):
            self.column += super().peek() == "\t"  # A tab indents as far as two spaces.
            super().forward()

    def scan_flow_scalar(self, style: Any) -> Any:
        self.blanks = "\N{NO-BREAK SPACE}"  # Between quotes, PyYAML reads tabs rightly.
        token = super().scan_flow_scalar(style)
        del self.blanks
        return token

    def compose_node(self, parent: Any, index: Any) -> Any:
        self.depth += 1
        if self.depth > MAX_DEPTH:
            raise _problem(f"values are nested more than {MAX_DEPTH} deep", self.get_mark())
        node = super().compose_node(parent, index)
        self.depth -= 1
        return node


class _Dumper(yaml.SafeDumper):
    """Quotes the text that `_Loader` would take for a number."""

    def ignore_aliases(self, data: Any) -> bool:
        return True


for _resolver in (_Loader, _Dumper):
    _resolver.add_implicit_resolver("tag:yaml.org,2002:float", _EXPONENT, list("-+.0123456789"))
_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)


def read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
    if len(data) > MAX_FILE_BYTES:
        raise UsageError(f"{path} is over the limit of {MAX_FILE_BYTES // 1024} KiB for settings.")
    return re.sub(r"\r\n?", "\n", decode(data, path))


def compose(text: str, source: object) -> yaml.Node | None:
    """The document's nodes, which keep their lines and their text as it was typed."""
    try:
        root = yaml.compose(text, _Loader)
        if root is not None:
            _check(root)
        return root
    except yaml.YAMLError as error:
        raise _usage_error(error, source) from None


def construct(node: yaml.Node, source: object) -> Any:
    try:
        return _Loader("").construct_document(node)
    except (yaml.YAMLError, ValueError) as error:
        raise _usage_error(error, source) from None


def load(text: str, source: object) -> Any:
    root = compose(text, source)
    return None if root is None else construct(root, source)


def dump(data: Any) -> str:
    return yaml.dump(data, Dumper=_Dumper, sort_keys=False, default_flow_style=False)


def _check(root: yaml.Node) -> None:
    """Refuses repeated keys, and aliases that multiply or contain themselves."""
    waiting, visited = [(root, 1)], 0
    while waiting:
        node, depth = waiting.pop()
        visited += 1
        if visited + len(waiting) > MAX_VALUES or depth > MAX_DEPTH:
            limits = f"{MAX_VALUES:,} values or {MAX_DEPTH} levels"
            raise _problem(f"with aliases expanded, this is over {limits}", node.start_mark)
        if isinstance(node, yaml.SequenceNode):
            waiting += [(item, depth + 1) for item in node.value]
        elif isinstance(node, yaml.MappingNode):
            seen = set()
            for key, value in node.value:
                if not isinstance(key, yaml.ScalarNode):
                    raise _problem("a name must be plain text", key.start_mark)
                if key.value in seen:
                    raise _problem(f"{key.value} is set twice; keep one", key.start_mark)
                seen.add(key.value)
                waiting.append((value, depth + 1))


def _problem(text: str, mark: Any) -> yaml.YAMLError:
    return yaml.MarkedYAMLError(problem=text, problem_mark=mark)


def _usage_error(error: Exception, source: object) -> UsageError:
    if isinstance(error, yaml.reader.ReaderError):
        return UsageError(f"{source} holds a control character. Save it as plain text in UTF-8.")
    if not isinstance(error, yaml.MarkedYAMLError) or error.problem_mark is None:
        return UsageError(f"{source} is not YAML: {str(error).splitlines()[0]}.")
    mark = error.context_mark or error.problem_mark
    cause = ", ".join(filter(None, (error.context, error.problem)))
    if isinstance(error, yaml.scanner.ScannerError | yaml.parser.ParserError):
        cause += ". Write one 'name: value' on each line, with matching indents and brackets"
        mark = mark if isinstance(error, yaml.scanner.ScannerError) else error.problem_mark
    return UsageError(f"{source}, line {mark.line + 1}: {cause}.")

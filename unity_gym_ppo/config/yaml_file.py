"""Reading a YAML file as people save it, and remembering the line of every key."""

import json
import os
import warnings
from pathlib import Path
from typing import Any

import yaml
from bs4 import UnicodeDammit

from unity_gym_ppo.config.validation import KeyPath

MAX_BYTES, MAX_VALUES, MAX_DEPTH = 1_000_000, 100_000, 32
_MERGE_TAG = "tag:yaml.org,2002:merge"
_NO_BREAK_SPACE = "\xa0"  # Comes with text pasted from a web page.
_KEPT_AS_TEXT = ("int", "float", "timestamp")


class YamlFile:
    """A file's content. Keys and numbers stay text: YAML would misread a behavior ``No`` or a run ``007``."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        self._lines: dict[KeyPath, int] = {}
        self._values = 0
        with self.path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
        if len(data) > MAX_BYTES:
            raise ValueError(f"{self.path} is larger than {MAX_BYTES:,} bytes, which no configuration needs.")
        # In a fixed order, since statistical detectors misread short files. Notepad calls cp1252 "ANSI".
        text = UnicodeDammit(data, user_encodings=[json.detect_encoding(data), "cp1252"]).unicode_markup or ""
        try:
            self._loader = yaml.SafeLoader(text.replace(_NO_BREAK_SPACE, " "))
            root = self._loader.get_single_node()
            self.content: Any = None if root is None else self._build(root, ())
        except yaml.MarkedYAMLError as error:
            line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
            hint = " Indent with spaces, not tabs." if "\\t" in str(error.problem) else ""
            raise ValueError(f"{self.path}{line}: not valid YAML: {error.problem}.{hint}") from None
        except yaml.YAMLError:
            raise ValueError(f"{self.path} is not a text file. Save it as UTF-8.") from None
        except RecursionError:
            raise ValueError(f"{self.path} nests deeper than {MAX_DEPTH} levels.") from None

    def locate(self, path: KeyPath) -> str:
        """The file and line of a key, or of the nearest key above it, as the start of a message."""
        while path and path not in self._lines:
            path = path[:-1]
        return f"{self.path}, line {self._lines[path]}: " if path else f"{self.path}: "

    def _build(self, node: yaml.Node, path: KeyPath) -> Any:
        self._values += 1
        if len(path) > MAX_DEPTH or self._values > MAX_VALUES:
            raise ValueError(f"{self.path} expands to over {MAX_VALUES:,} values or {MAX_DEPTH} levels.")
        if isinstance(node, yaml.MappingNode):
            return self._build_mapping(node, path)
        if isinstance(node, yaml.SequenceNode):
            self._lines.update({(*path, index): item.start_mark.line + 1 for index, item in enumerate(node.value)})
            return [self._build(item, (*path, index)) for index, item in enumerate(node.value)]
        return node.value if node.tag.endswith(_KEPT_AS_TEXT) else self._loader.construct_object(node)

    def _build_mapping(self, node: yaml.MappingNode, path: KeyPath) -> dict[str, Any]:
        inherited: dict[str, Any] = {}
        own: dict[str, Any] = {}
        for key_node, value_node in sorted(node.value, key=lambda pair: pair[0].tag != _MERGE_TAG):
            line = key_node.start_mark.line + 1
            if key_node.tag == _MERGE_TAG:
                for parent in value_node.value if isinstance(value_node, yaml.SequenceNode) else [value_node]:
                    if not isinstance(parent, yaml.MappingNode):
                        raise ValueError(f"{self.path}, line {line}: << must name an anchor that holds keys.")
                    inherited = {**self._build(parent, path), **inherited}
                continue
            if not isinstance(key := key_node.value, str):
                raise ValueError(f"{self.path}, line {line}: a key must be a plain name.")
            if key in own:
                warnings.warn(f"{self.path}, line {line}: {key} is set twice; the last one counts.", stacklevel=2)
            self._lines[(*path, key)] = line
            own[key] = self._build(value_node, (*path, key))
        return {**inherited, **own}

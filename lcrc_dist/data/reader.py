"""The reader that all tasks share: it resolves the paths of a [data] table and parses each file once."""

from pathlib import Path
from typing import Any

from lcrc_dist.data.config import ReaderConfig
from lcrc_dist.data.formats.options import ReadOptions
from lcrc_dist.data.formats.registry import Format, detect_format, read_contents
from lcrc_dist.data.table import Table
from lcrc_dist.data.variables import Variables


class DataReader[Config: ReaderConfig]:
    def __init__(self, config: Config, base_directory: Path) -> None:
        self.config, self.base_directory = config, base_directory
        self.options = ReadOptions(
            config.header, config.decimal, config.sheet, missing_values=tuple(config.missing_values or ())
        )
        self._formats: dict[str, Format] = {}
        self._contents: dict[tuple[Path, ReadOptions], Variables | Table] = {}

    def resolve_path(self, name: str) -> Path:
        return self.base_directory / Path(name).expanduser()

    def get_format(self, name: str) -> Format:
        if name not in self._formats:
            self._formats[name] = detect_format(self.resolve_path(name))
        return self._formats[name]

    def read_file(self, name: str, options: ReadOptions | None = None) -> Variables | Table:
        key = self.resolve_path(name), options or self.options
        if key not in self._contents:
            self._contents[key] = read_contents(*key, self.get_format(name))
        return self._contents[key]


def is_frame(value: Any) -> bool:
    return hasattr(value, "columns") and not isinstance(value, Table)


def read_frame(frame: Any, origin: str) -> Table:
    from lcrc_dist.data.formats.arrow import convert_frame

    return convert_frame(frame, origin)

"""Reads `celeba.csv` and `celeba-hq.csv`, also as a spreadsheet program saves them."""

import csv
import io
import json
import math
import re
from collections.abc import Callable
from pathlib import Path
from typing import Literal, NamedTuple, cast

import numpy as np

from rgdm.preprocessing.errors import InputError
from rgdm.preprocessing.types import Points

Split = Literal["train", "dev"]
POINT_COLUMNS = [
    f"{point}_{axis}" for point in ("eye_l", "eye_r", "nose", "mouth_l", "mouth_r") for axis in "xy"
]
COLUMNS = ["file", "split", "identity", "glasses", "male", *POINT_COLUMNS]
DELIMITERS = ",;\t|"
MISSING_VALUES = {"", "-", "na", "n/a", "#n/a", "nan", "null", "none"}
# CelebA's own attribute list uses -1 for false.
FLAG_VALUES = dict.fromkeys(["1", "true", "yes"], True) | dict.fromkeys(
    ["0", "-1", "false", "no"], False
)


class FaceTableRow(NamedTuple):
    file_name: str
    split: Split
    identity: str  # empty if unknown
    has_glasses: bool
    is_male: bool | None
    landmarks: Points  # 5 x 2, in the pixels of the file


def read_face_table(path: Path) -> list[FaceTableRow]:
    """Parse a table with `COLUMNS` in any order. Blank rows and rows above the header are skipped.

    Raises:
        InputError: naming the line and the column of the first invalid value.
    """
    content = path.read_bytes()
    try:
        text = content.decode(json.detect_encoding(content))
    except UnicodeDecodeError as error:
        line_number = content.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path.name}, line {line_number}: save the table as UTF-8.") from error
    # The header has no decimal commas, which mislead `csv.Sniffer`.
    header_match = re.search(r"[^\r\n]*\bsplit\b[^\r\n]*", text, re.IGNORECASE)
    delimiter = max(DELIMITERS, key=(header_match[0] if header_match else "").count)
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    header: list[str] = []
    rows = []
    try:
        for raw_cells in reader:
            cells = [cell.strip() for cell in raw_cells]
            if not header:
                header = _parse_header(cells)
            elif any(cells):
                if len(cells) > len(header) and any(cells[len(header) :]):
                    raise InputError(f"it has {len(cells)} values for {len(header)} columns")
                rows.append(_parse_row(dict(zip(header, cells, strict=False))))
    except (InputError, csv.Error) as error:
        raise InputError(f"{path.name}, line {reader.line_num}: {error}.") from error
    if not header:
        raise InputError(f"{path.name} has no header with the columns {', '.join(COLUMNS)}.")
    return rows


def _parse_header(cells: list[str]) -> list[str]:
    """Return the normalized column names, or an empty list if `cells` is not the header."""
    names = [re.sub(r"[\s-]+", "_", cell.lower()) for cell in cells]
    if len(set(names) & set(COLUMNS)) < 2:
        return []
    if missing_columns := [column for column in COLUMNS if column not in names]:
        raise InputError(f"the header lacks the columns {', '.join(missing_columns)}")
    if repeated_columns := [column for column in COLUMNS if names.count(column) > 1]:
        raise InputError(f"the header repeats the columns {', '.join(repeated_columns)}")
    return names


def _parse_row(cells: dict[str, str]) -> FaceTableRow:
    def parse_cell[Value](column: str, parse: Callable[[str], Value], expected: str) -> Value:
        value = cells.get(column, "")
        try:
            return parse(value)
        except (KeyError, ValueError) as error:
            raise InputError(f"column {column} is {value!r}, but must be {expected}") from error

    has_gender = cells.get("male", "").lower() not in MISSING_VALUES
    identity = cells.get("identity", "")
    coordinates = [parse_cell(column, _parse_coordinate, "a number") for column in POINT_COLUMNS]
    return FaceTableRow(
        file_name=parse_cell("file", _parse_file_name, "a file name"),
        split=parse_cell("split", _parse_split, "train or dev"),
        identity="" if identity.lower() in MISSING_VALUES else _strip_zero_decimals(identity),
        has_glasses=parse_cell("glasses", _parse_flag, "0 or 1"),
        is_male=parse_cell("male", _parse_flag, "0, 1 or empty") if has_gender else None,
        landmarks=np.reshape(coordinates, (5, 2)),
    )


def _strip_zero_decimals(value: str) -> str:
    return re.sub(r"^(-?\d+)[.,]0+$", r"\1", value)


def _parse_file_name(value: str) -> str:
    if not value:
        raise ValueError
    return value


def _parse_split(value: str) -> Split:
    return cast("Split", {"train": "train", "dev": "dev"}[value.lower()])


def _parse_flag(value: str) -> bool:
    return FLAG_VALUES[_strip_zero_decimals(value.lower())]


def _parse_coordinate(value: str) -> float:
    """Coordinates are below 1000, so a comma is a decimal separator."""
    coordinate = float(value.replace(",", ".").replace("\N{MINUS SIGN}", "-"))
    if not math.isfinite(coordinate):
        raise ValueError
    return coordinate

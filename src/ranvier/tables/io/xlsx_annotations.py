"""Read what fastexcel does not report about an xlsx sheet: merged ranges, formulas and styles."""

import posixpath
import re
import zipfile
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from xml.etree import ElementTree

BLOCK_BYTES = 1 << 22
PREFIX = rb"<(?:\w+:)?"
MERGED_RANGE = re.compile(PREFIX + rb"""mergeCell\s[^<>]*?ref=["']([A-Z]+\d+):([A-Z]+\d+)""")
FORMULA_CELL = re.compile(
    PREFIX + rb"c(\s[^<>]*)>\s*" + PREFIX + rb"f\b(?:[^<>]*/>|[^<>]*>[^<]*</[\w:]+>)\s*"
    rb"(?:" + PREFIX + rb"v>([^<]*))?"
)
REFERENCE = re.compile(rb"""\sr=["']([A-Z]+\d+)""")
STRING_RESULT = re.compile(rb"""\st=["'](?:str|inlineStr)["']""")
# The built-in number formats that show a time without a date.
TIME_FORMAT_IDS = {"18", "19", "20", "21", "45", "46", "47"}
# Literal text, and a color or a locale in brackets.
FORMAT_LITERAL = re.compile(r'"[^"]*"|\\.|\[(?![hms]+\])[^]]*\]', re.IGNORECASE)


@dataclass
class SheetAnnotations:
    """Rows and columns are indices from 0."""

    merged_ranges: list[tuple[range, range]] = field(default_factory=list)
    """The rows and the columns of each merged range."""
    time_rows: defaultdict[int, list[int]] = field(default_factory=lambda: defaultdict(list))
    """For each column, the rows that are formatted as a time of day or a duration."""
    uncalculated_cell: str | None = None
    """The reference of a formula that has no saved result."""


def read_annotations(archive: zipfile.ZipFile, sheet_name: str) -> SheetAnnotations:
    """Scan the XML of the sheet `sheet_name`."""
    workbook = ElementTree.fromstring(archive.read("xl/workbook.xml"))
    styles = "|".join(map(str, _find_time_styles(archive))).encode()
    time_cell = re.compile(PREFIX + rb"""c(?=[^<>]*\ss=["'](?:%b)["'])(\s[^<>]*)>""" % styles)
    annotations = SheetAnnotations()
    first_formulas: dict[int, bytes] = {}
    calculated_columns = set()
    for block in read_blocks(archive, _find_sheet_member(archive, workbook, sheet_name)):
        for corners in MERGED_RANGE.findall(block) if b"mergeCell" in block else ():
            (top, left), (bottom, right) = map(_parse_reference, corners)
            annotations.merged_ranges.append((range(top, bottom + 1), range(left, right + 1)))
        for reference in REFERENCE.findall(b"".join(time_cell.findall(block))) if styles else ():
            row, column = _parse_reference(reference)
            annotations.time_rows[column].append(row)
        has_formulas = b"<f" in block or b":f" in block
        for attributes, result in FORMULA_CELL.findall(block) if has_formulas else ():
            reference = match[1] if (match := REFERENCE.search(attributes)) else b"A1"
            if not result and not STRING_RESULT.search(attributes):
                return SheetAnnotations(uncalculated_cell=reference.decode())
            _, column = _parse_reference(reference)
            first_formulas.setdefault(column, reference)
            if result != b"0":
                calculated_columns.add(column)
    # XlsxWriter saves 0 for each formula, and asks for a recalculation when the file is opened.
    if any(item.get("fullCalcOnLoad") in ("1", "true") for item in workbook.iterfind("{*}calcPr")):
        zeros = (cell for index, cell in first_formulas.items() if index not in calculated_columns)
        annotations.uncalculated_cell = next(zeros, b"").decode() or None
    return annotations


def read_blocks(archive: zipfile.ZipFile, member: zipfile.ZipInfo | str) -> Iterator[bytes]:
    """Yield a member in blocks that end between cells. zipfile checks its stated size."""
    with archive.open(member) as stream:
        remainder = b""
        while block := stream.read(BLOCK_BYTES):
            complete, end, tail = block.rpartition(b"c>")
            yield remainder + (complete + end or tail)
            remainder = tail if end else b""
        yield remainder


def parse_column_number(letters: bytes) -> int:
    """Return 1 for A, 27 for AA, and so on."""
    return sum(
        (letter - ord("@")) * 26**power for power, letter in enumerate(letters.upper()[:-9:-1])
    )


def _parse_reference(reference: bytes) -> tuple[int, int]:
    letters = reference.rstrip(b"0123456789")
    return int(reference[len(letters) :][:20]) - 1, parse_column_number(letters) - 1


def _find_sheet_member(archive: zipfile.ZipFile, workbook: ElementTree.Element, name: str) -> str:
    relationships = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    targets = {item.get("Id"): item.get("Target", "") for item in relationships}
    sheets = {sheet.get("name"): sheet for sheet in workbook.iterfind("{*}sheets/{*}sheet")}
    attributes = {key.rpartition("}")[2]: value for key, value in sheets[name].items()}
    return posixpath.normpath(posixpath.join("/xl", targets[attributes["id"]])).lstrip("/")


def _find_time_styles(archive: zipfile.ZipFile) -> list[int]:
    if "xl/styles.xml" not in archive.namelist():
        return []
    styles = ElementTree.fromstring(archive.read("xl/styles.xml"))
    format_ids = set(TIME_FORMAT_IDS)
    for number_format in styles.iterfind("{*}numFmts/{*}numFmt"):
        code = FORMAT_LITERAL.sub("", number_format.get("formatCode", "")).lower()
        if re.search(r"[hs]|\[m", code) and not re.search("[yd]", code):
            format_ids.add(number_format.get("numFmtId", ""))
    cell_styles = styles.iterfind("{*}cellXfs/{*}xf")
    return [index for index, style in enumerate(cell_styles) if style.get("numFmtId") in format_ids]

"""Copy piped or gzipped input to a regular file, and detect its format and encoding."""

import gzip
import re
import shutil
import sys
import tempfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import filterfalse
from pathlib import Path

import chardet

from ranvier.files import STANDARD_STREAM, expand_user
from ranvier.option_names import format_option
from ranvier.tables.column_names import quote
from ranvier.tables.limits import GZIP_RATIO_EXEMPT_BYTES, MAX_GZIP_RATIO
from ranvier.temporary_files import get_temporary_directory
from ranvier.typing import FilePath

GZIP_SIGNATURE = b"\x1f\x8b"
ZIP_SIGNATURE = b"PK\x03\x04"
COPY_BYTES = 1 << 20
SAMPLE_BYTES = 1 << 13

# A table has few words. With rarer code pages enabled, chardet misclassifies Western text.
ENCODINGS = [
    *["ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"],
    *["cp1250", "cp1251", "cp1252", "cp1253", "cp1254", "cp1255", "cp1256", "cp1257", "cp874"],
    *["cp932", "cp949", "gb18030", "big5hkscs", "mac-roman"],
]
CLEAR_RATIO, WESTERN_RATIO, BALTIC_WESTERN_RATIO = 0.3, 0.7, 0.5
"""Limits on a confidence over the best one. Below the first for every other encoding, the best is
clear. From the second, cp1252 is preferred; chardet rates Nordic text higher still as cp1257."""
MAX_SYMBOL_CONFIDENCE = 0.01
"""Symbols such as £ and ° belong to no language, so their confidence stays below this."""
# For each format that is not read: a regular expression for its first bytes, and its reader.
UNSUPPORTED_FORMATS = {
    "ARFF": (rb"(?i)(?:\xef\xbb\xbf)?(?:\s|%[^\r\n]*)*+@relation\s", "scipy.io.arff.loadarff"),
    "Feather (Arrow IPC)": (rb"ARROW1\0\0|FEA1[^\n]*\0", "polars.read_ipc"),
    "Arrow IPC stream": (rb"\xff\xff\xff\xff", "polars.read_ipc_stream"),
    "ORC": (rb"(?s)ORC.{0,16}[\0-\x08]", "pandas.read_orc"),
    "Avro": (rb"Obj\x01", "polars.read_avro"),
    "SQLite": (rb"SQLite format 3\0", "polars.read_database"),
    "DuckDB": (rb"(?s).{8}DUCK.\0", "duckdb"),
    "xls or encrypted xlsx": (rb"\xd0\xcf\x11\xe0", "a spreadsheet program"),
    "OpenDocument": (rb"(?s)PK\x03\x04.{26}mimetypeapplication/vnd\.oasis", "polars.read_ods"),
    "Stata": (rb"<stata_dta>|[\x6e-\x73][\x01\x02]\x01\0", "pandas.read_stata"),
    "SPSS": (rb"\$FL[23]@", "pandas.read_spss"),
    "SAS": (rb"\0{12}\xc2\xea\x81\x60|HEADER RECORD\*{7}LIB", "pandas.read_sas"),
    "HDF5": (rb"\x89HDF\r\n", "pandas.read_hdf"),
    "MATLAB": (rb"MATLAB \d\.\d MAT-file", "scipy.io.loadmat"),
    "R data": (rb"X\n\0\0\0[\x02\x03]|RDX[23]\nX\n", "R"),
    "NumPy": (rb"\x93NUMPY", "numpy.load"),
    "pickle": (rb"\x80[\x02-\x05]", "the program that wrote it"),
    "bz2": (rb"BZh[1-9]1AY&SY", "bunzip2"),
    "xz": (rb"\xfd7zXZ\0", "unxz"),
    "zstd": (rb"\x28\xb5\x2f\xfd", "unzstd"),
    "7z": (rb"7z\xbc\xaf", "7-Zip"),
    "tar": (rb"(?s).{257}ustar(?:\x0000|  \0)", "tar"),
}
# The comments at the top of an ARFF file can be long.
SIGNATURE_BYTES = 1 << 17


@contextmanager
def materialize_input(path: FilePath) -> Iterator[Path]:
    """Yield the path itself, or a temporary copy if it is standard input, a pipe or gzipped."""
    with ExitStack() as stack:

        def create_temporary_path() -> Path:
            directory = tempfile.TemporaryDirectory(dir=get_temporary_directory())
            return Path(stack.enter_context(directory), "table")

        file = expand_user(path)
        if (is_stdin := path == STANDARD_STREAM) or file.is_fifo():
            if is_stdin and sys.stdin.isatty():
                raise ValueError("Nothing is piped to standard input. Name a file.")
            pipe = sys.stdin.buffer if is_stdin else stack.enter_context(file.open("rb"))
            with (file := create_temporary_path()).open("wb") as copy:
                shutil.copyfileobj(pipe, copy, COPY_BYTES)
        if not file.is_dir() and read_first_bytes(file).startswith(GZIP_SIGNATURE):
            compressed, file = file, create_temporary_path()
            _decompress(compressed, file)
        yield file


def read_first_bytes(file: Path, size: int = SAMPLE_BYTES) -> bytes:
    with file.open("rb") as stream:
        return stream.read(size)


def _decompress(compressed: Path, destination: Path) -> None:
    with compressed.open("rb") as raw, gzip.open(raw) as source, destination.open("wb") as copy:
        try:
            while block := source.read(COPY_BYTES):
                copy.write(block)
                if copy.tell() > max(GZIP_RATIO_EXEMPT_BYTES, MAX_GZIP_RATIO * raw.tell()):
                    raise ValueError(
                        f"The gzip file unpacks to more than {MAX_GZIP_RATIO} times its size, "
                        "which is the limit. If it is a real table, unpack it first."
                    )
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise ValueError(f"The gzip file is damaged ({error}). Copy it again.") from None


def detect_encoding(file: Path, on_message: Callable[[str], None]) -> str:
    """Return the encoding that chardet finds in the first part of a file that is not ASCII.

    Raises:
        ValueError: If the file is not text, or the encoding is ambiguous.
    """
    with file.open("rb", buffering=COPY_BYTES) as stream:
        chunks = iter(lambda: stream.read(SAMPLE_BYTES), b"")
        sample = next(filterfalse(bytes.isascii, chunks), b"") + stream.readline(SAMPLE_BYTES)
    sample = sample or read_first_bytes(file)
    results = chardet.detect_all(
        sample, ignore_threshold=True, include_encodings=ENCODINGS, compat_names=False
    )
    if (encoding := results[0]["encoding"]) is None:
        raise ValueError(
            "The file is neither delimited text nor Parquet, JSON Lines or xlsx. Save the table "
            f"as CSV, or name its encoding with {format_option('encoding')}."
        )
    if encoding.startswith(("ascii", "utf")):
        return encoding

    confidence = results[0]["confidence"]
    ratios = {
        result["encoding"]: result["confidence"] / (confidence or 1) for result in results[1:]
    }
    western = sample.decode("cp1252", errors="replace")
    has_only_symbols = confidence < MAX_SYMBOL_CONFIDENCE and not re.search("[À-ÖØ-öø-ž]", western)
    min_ratio = BALTIC_WESTERN_RATIO if encoding == "cp1257" else WESTERN_RATIO
    if (
        ratios.get("cp1252", 0) >= min_ratio
        or has_only_symbols
        or western == sample.decode(encoding, errors="replace")
    ):
        encoding = "cp1252"
    words = re.split(r'[\s,;|"]', sample.decode(encoding, errors="replace"))
    example = quote(next(filterfalse(str.isascii, words), ""))
    if encoding != "cp1252" and max(ratios.values(), default=0) >= CLEAR_RATIO:
        raise ValueError(
            f"The text is not UTF-8, and its encoding is unclear. As {encoding} it holds {example}."
            f" If that is right, add {format_option('encoding', encoding)}; otherwise name"
            " another, such as cp1252."
        )
    on_message(f"Read the text as {encoding}, as in {example}.")
    return encoding


def check_encoding(encoding: str) -> None:
    try:
        "".encode(encoding)
    except LookupError:
        raise ValueError(
            f"There is no encoding {encoding!r}. Examples are utf-8, cp1250 and shift_jis."
        ) from None


def is_parquet(start: bytes) -> bool:
    """Whether a file that starts with `start` is Parquet, and not text with a column PAR1."""
    return start.startswith(b"PAR1") and b"\0" in start


def check_signature(start: bytes) -> None:
    """Raise a `ValueError` that names the format, if `start` begins a file that is not read."""
    for name, (pattern, reader) in UNSUPPORTED_FORMATS.items():
        if re.match(pattern, start):
            raise ValueError(
                f"The file is in {name} format, which is not supported. Open it with {reader}, "
                "and save the table as CSV or Parquet."
            )

"""Which reader takes which file. Each is imported only when it is needed."""

import re
from pathlib import Path
from pkgutil import resolve_name

from osdsc.errors import InputError
from osdsc.io import names, storage
from osdsc.io.formats.reader import Reader
from osdsc.io.formats.stored import ZippedArray
from osdsc.io.spec import DataSpec
from osdsc.io.storage import File
from osdsc.runtime.wording import listed

_SUFFIXES = {
    "csv": ".csv .tsv .tab",
    "parquet": ".parquet .pq .parq",
    "npy": ".npy",
    "npz": ".npz",
    "libsvm": ".libsvm .svm .svmlight",
    "arff": ".arff",
    "jsonl": ".jsonl .ndjson .json",
    "mtx": ".mtx",
    "edges": ".edges .edgelist",
    "arrow": ".arrow .feather .ipc .arrows",
    "xlsx": ".xlsx .xlsm .xls .ods",
    "hdf5": ".h5 .hdf5 .h5ad",
    "safetensors": ".safetensors",
    "fvecs": ".fvecs",
    "bvecs": ".bvecs",
}
FORMATS = {suffix: form for form, suffixes in _SUFFIXES.items() for suffix in suffixes.split()}
_OPENERS = {
    **dict.fromkeys(("csv", "xlsx"), "delimited:DelimitedReader"),
    **dict.fromkeys(("parquet", "arrow"), "parquet:ParquetReader"),
    **dict.fromkeys(("mtx", "sparse"), "in_memory:open_matrices"),
    "jsonl": "jsonl:JsonLinesReader",
    "libsvm": "libsvm:LibsvmReader",
    "arff": "arff:open_arff",
}
_UNSUPPORTED = (".zip", ".pkl", ".pickle", ".mat", ".pt", ".orc")
_MAGIC = {b"PAR1": "parquet", b"\x93NUM": "npy", b"ARRO": "arrow", b"\x89HDF": "hdf5"}
_LIBSVM_LINE = re.compile(r"[-+.\deE]+(\s+qid:\d+)?(\s+[1-9]\d*:[-+.\deE]+|\s+0:[-+.\deE]+)+\s*(#.*)?")


def _suffix(uri: str) -> str:
    return Path(re.sub(r"\.(gz|bz2|xz)$", "", uri.lower())).suffix


def data_files(files: list[File], spec: DataSpec) -> list[File]:
    """The files to read. A README is no data; any other mixture is the user's to settle."""
    if len(files) > 1:
        files = [file for file in files if not Path(file.uri).name.upper().startswith(("README", "LICENSE"))] or files
    suffixes = sorted({_suffix(file.uri) for file in files})
    if not spec.format and len({FORMATS.get(suffix) for suffix in suffixes}) > 1:
        kinds = listed(suffix or "no suffix" for suffix in suffixes)
        raise InputError(f"{spec.path} holds several kinds of file ({kinds}): choose with a glob, like *{suffixes[-1]}")
    return files


def find_format(uri: str, spec: DataSpec) -> str:
    """By the setting, else the name, else the first bytes."""
    form = spec.format or FORMATS.get(_suffix(uri))
    if form == "npz" and {"data", "format", "shape"} <= set(ZippedArray(uri).members()):
        return "sparse"
    if form:
        return form
    if _suffix(uri) in _UNSUPPORTED:
        raise InputError(f"cannot read {uri}: save it as CSV, Parquet or .npy")
    with storage.open_file(uri) as stream:
        if form := _MAGIC.get(stream.read(4)):
            return form
    from osdsc.io.formats.lines import read_head

    lines = [line.decode("utf-8-sig").strip() for line in read_head(uri, spec).lines]
    if lines and lines[0].startswith("%%MatrixMarket"):
        return "mtx"
    first = next((line for line in lines if line and line[0] not in "#%"), "")
    if first.lower().startswith("@relation"):
        return "arff"
    return "jsonl" if re.match(r'\{\s*["}]', first) else "libsvm" if _LIBSVM_LINE.fullmatch(first) else "csv"


def for_format(spec: DataSpec, form: str) -> DataSpec:
    """A sheet is read as CSV, of a dialect that is known."""
    if form != "xlsx":
        names.refuse_options(spec, "this format", ("sheet",))
        return spec
    return spec.model_copy(update={"format": form, "delimiter": ",", "decimal": spec.decimal or ".", "quotes": True})


def open_reader(files: list[File], spec: DataSpec) -> Reader:
    form = find_format(files[0].uri, spec)
    if form == "edges" and not spec.graph:
        raise InputError(f"{files[0].uri} is an edge list: give --graph")
    opener = "graphs:open_graph" if spec.graph else _OPENERS.get(form, "arrays:ArrayReader")
    return resolve_name(f"osdsc.io.formats.{opener}")(files, form, for_format(spec, form))

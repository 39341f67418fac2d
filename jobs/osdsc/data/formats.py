"""Which reader takes which file. Each is imported only when it is needed."""

from osdsc.data.reader import Reader
from osdsc.data.spec import DataSpec
from osdsc.data.storage import File


def open_reader(files: list[File], spec: DataSpec) -> Reader:
    from osdsc.data.arrays import ArrayReader

    return ArrayReader(files[0], spec, is_archive=files[0].uri.endswith(".npz"))

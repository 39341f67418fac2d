"""Excel workbooks. A sheet becomes CSV, so that its titles, header and totals are found as in any table."""

import csv
import io
from functools import lru_cache

from osdsc.io import names
from osdsc.io.formats.reader import import_extra
from osdsc.runtime.wording import listed


@lru_cache(maxsize=1)
def sheet_as_csv(content: bytes, sheet: str | None, decimal: str) -> bytes:
    calamine = import_extra("python_calamine", "excel")
    try:
        book = calamine.CalamineWorkbook.from_filelike(io.BytesIO(content))
        titles = [book.sheet_names[names.require(sheet, book.sheet_names, "--sheet")]] if sheet else book.sheet_names
        sheets = {title: rows for title in titles if (rows := book.get_sheet_by_name(title).to_python())}
    except calamine.CalamineError as error:
        raise ValueError(str(error)) from error
    sheets = {title: rows for title, rows in sheets.items() if any(float in map(type, row) for row in rows)} or sheets
    if len(sheets) > 1:
        raise ValueError(f"it has the sheets {listed(sheets)}: choose one with --sheet")

    def written(cell: object) -> object:
        """Excel holds every number as a float. Those typed as text have the decimal mark."""
        return str(cell).removesuffix(".0").replace(".", decimal) if type(cell) is float else cell

    text = io.StringIO()
    csv.writer(text).writerows(map(written, row) for rows in sheets.values() for row in rows)
    return text.getvalue().encode()

"""Each query's nearest points within the cells that it probes: exactly those, however the work is cut up."""

from functools import partial

import numpy as np
from numpy.typing import NDArray

from osdsc.features.rounding import Points, dimensions, is_rounded, is_wide
from osdsc.neighbors import Neighbors, tiles
from osdsc.runtime.grouping import Groups, group_by, take
from osdsc.runtime.simd import KEYS, LANES
from osdsc.runtime.threads import in_blocks

_BLOCK_WORK = 2**26
_LONGEST_BLOCK = 2**34  # About a tenth of a second, for which Ctrl-C has to wait.
_BLOCK_QUERIES = 4096
_BLOCK_CELLS = 64


class PackedCells:
    """Points in cell order, transposed in tiles of sixteen. Results name them by position in `cells.order`."""

    def __init__(self, points: Points, cells: Groups) -> None:
        self.cells = cells
        self._points = points
        n_cells, dims, come_rounded = len(cells.starts) - 1, dimensions(points), is_rounded(points)
        tile_starts = np.concatenate([[0], np.cumsum(-(-np.diff(cells.starts) // LANES))])
        packed, floats = _aligned(int(tile_starts[-1]), tiles.tile_lines(dims) * LANES), points.view(np.float32)
        self._cell_values = len(points) * (dims + 1) // n_cells + 1
        is_screened = is_wide(dims) and not come_rounded
        middles = np.empty((n_cells * is_screened, dims), np.float32)

        def pack_block(start: int, stop: int) -> None:
            if is_screened:
                middles[start:stop] = _middles(points, cells.order, cells.starts[start : stop + 1])
            if is_wide(dims):
                tiles.pack_wide(come_rounded, floats, middles, *cells, tile_starts, start, stop, packed.view(np.int32))
            else:
                tiles.pack_narrow(points, *cells, tile_starts, start, stop, packed)

        in_blocks(pack_block, n_cells, _BLOCK_CELLS)
        self._visit = (
            partial(tiles.scan_wide, points, middles, *cells, packed, tile_starts)
            if is_screened
            else partial(tiles.scan_direct, come_rounded, cells.starts, packed, tile_starts)
        )

    def scan(self, queries: Points, order: NDArray[np.int32], probes: NDArray[np.int32], k: int) -> Neighbors:
        """Neighbours of each query. Query q searches cells `probes[q]`, the nearest first and -1 for none.

        They are taken in the given `order`, which is quickest when consecutive ones probe the same cells.
        """
        return self._scan(
            queries, order, probes, k, np.full(len(order), -1, np.int32), order, "finding the nearest cells"
        )

    def scan_own(self, positions: NDArray[np.int32], probes: NDArray[np.int32], k: int) -> Neighbors:
        """The nearest others of the packed points at these positions, listed in that order. `probes` goes by row."""
        places = np.arange(len(positions), dtype=np.int32)
        return self._scan(self._points, take(self.cells.order, positions), probes, k, positions, places, "scanning")

    def _scan(
        self,
        queries: Points,
        rows: NDArray[np.int32],
        probes: NDArray[np.int32],
        k: int,
        skipped: NDArray[np.int32],
        places: NDArray[np.int32],
        doing: str,
    ) -> Neighbors:
        """Query `rows[i]` passes over position `skipped[i]`, and its list goes to `places[i]`."""
        found = Neighbors(np.empty((len(rows), k), np.int32), np.empty((len(rows), k), np.float32))
        n_cells = len(self.cells.starts) - 1

        def scan_block(start: int, stop: int) -> None:
            block, wanted = queries.take(rows[start:stop], axis=0), probes.take(rows[start:stop], axis=0)
            block, own = block.view(np.float32), skipped[start:stop]
            best = _aligned(len(block), -(-k // KEYS) * LANES).view(np.int64)
            best[:] = tiles.EMPTY
            # Home cells go first: they set limits that most later candidates fail at once.
            for batch in (wanted[:, :1], wanted[:, 1:]):
                if batch.size:
                    visits = group_by(batch.ravel() + 1, n_cells + 1)
                    self._visit(block, own, visits.order // batch.shape[1], visits.starts[1:], best, k)
            tiles.unpack(best, places[start:stop], *found)

        work = self._cell_values * probes.shape[1]
        # Among cells, a block must be large for its queries to share their visits.
        block_size = np.clip(_BLOCK_WORK // work, 128 if n_cells == 1 else _BLOCK_QUERIES, 4 * _BLOCK_QUERIES)
        in_blocks(scan_block, len(rows), int(min(block_size, 4 + _LONGEST_BLOCK // (work + (KEYS * k) ** 2))), doing)
        return found


def _aligned(rows: int, columns: int) -> NDArray[np.float32]:
    """An array that starts on a cache line, so that no load of a tile straddles two."""
    spare = np.empty(rows * columns + LANES, np.float32)
    start = -spare.ctypes.data // spare.itemsize % LANES
    return spare[start : start + rows * columns].reshape(rows, columns)


def _middles(points: NDArray[np.float32], order: NDArray[np.int32], starts: NDArray[np.int64]) -> NDArray[np.float32]:
    """The medians of a few members of each cell. One wild value would drag a mean far from all the rest."""
    places = starts[:-1, None] + np.diff(starts)[:, None] * np.arange(LANES) // LANES
    return np.sort(points[order.take(places, mode="clip")], axis=1)[:, LANES // 2 - 1 : LANES // 2 + 1].mean(axis=1)

"""The columns in which each cluster differs most from all other rows, be they features or not."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from osdsc.describe.records import Trait
from osdsc.describe.sample import Sample, best_of_each
from osdsc.features.columns import TABLE_COLUMNS, Columns, category_code

TRAITS = 5
FEW_FEATURES = 12
_NOTABLE_EFFECT = 0.3  # In standard deviations.
_STANDARD_ERRORS = 4.0  # Many columns are tried for many clusters, and chance must not pass for a finding.
_FEWEST_ROWS = 3  # That have a value. Fewer could give a row away.
_SPARSE_COLUMNS = 200
_MOST_PERIODS = 36
_FAMILY = 8
_EMBEDDING_STEM = re.compile(r"(.*[\W_])?(emb|embed|embedding|vec|vector|latent|dim|pc|pca|svd|umap|tsne)s?", re.I)
_BARE_STEM = re.compile(r"[a-z]?|col(umn)?|feat(ure)?|pixel|px", re.I)


class Measured(NamedTuple):
    """A column of the sample: numbers with NaN for a gap, or else places among `values` with -1 for one."""

    name: str
    cells: np.ndarray
    values: Sequence[str] | None = None


def plain_features(sample: Sample, columns: Columns) -> list[int]:
    """The features that mean something alone. A column of an embedding does not."""
    points = sample.points
    if points is None or columns.has_vector:
        return []
    if not isinstance(points, np.ndarray):
        used = np.bincount(points.indices, minlength=points.shape[1]) if columns.names else np.empty(0)
        return np.argsort(-used, kind="stable")[:_SPARSE_COLUMNS].tolist()
    families = defaultdict(list)
    for place in range(points.shape[1]):
        families[re.sub(r"[\W_]*\d+\W*$", "", columns.name(place))].append(place)
    return sorted(
        place for stem, places in families.items() if not _is_embedding(stem, points[:200, places]) for place in places
    )


def _is_embedding(stem: str, cells: np.ndarray) -> bool:
    """Columns that share a stem and differ by a number, as emb_0 to emb_383 do."""
    width, is_bare = cells.shape[1], bool(_BARE_STEM.fullmatch(stem))
    if width > 1 and _EMBEDDING_STEM.fullmatch(stem):
        return True
    is_signed = np.mean((cells < 0).any(axis=0) & (cells % 1 != 0).any(axis=0)) > 0.5
    return bool((is_bare and width > TABLE_COLUMNS) or (is_signed and width >= (_FAMILY if is_bare else TABLE_COLUMNS)))


def measured_columns(sample: Sample, columns: Columns) -> list[Measured]:
    found: list[Measured] = []
    if (places := plain_features(sample, columns)) and sample.points is not None:
        points = sample.points[:, places]
        for place, cells in zip(
            places, (points if isinstance(points, np.ndarray) else points.toarray()).T, strict=True
        ):
            name, cells = columns.names[place] if columns.names else f"column {place}", cells.astype(float)
            if place in columns.categories:
                place_of = {category_code(value): at for at, value in enumerate(columns.categories[place])}
                codes = np.array([place_of.get(code, len(place_of)) for code in cells.tolist()])
                found.append(Measured(name, codes, [*columns.categories[place], ""]))
            else:
                found += _periods(name, cells) if place in columns.dates else [Measured(name, cells)]
    for name, cells in sample.beside.items():
        found += _read(name, cells)
    return found


def _read(name: str, cells: np.ndarray) -> Iterator[Measured]:
    """A column that is no feature, as dates, numbers or categories. A cell that fits none is a gap, not an error."""
    from osdsc.io.formats import dates
    from osdsc.io.formats.values import is_missing, to_number

    some = [cell for cell in cells[:: len(cells) // 200 + 1] if cell and not is_missing(cell)]
    are_dates = sum(bool(dates.DATE.fullmatch(cell.strip())) for cell in some) > len(some) / 2
    written = [(cell or "").strip() for cell in cells]
    written = [cell.replace("T", " ").partition(" ")[0] for cell in written] if are_dates else written
    values = [value for value in dict.fromkeys(written) if not is_missing(value) or value.lower() == "none"]
    place_of = {value: place for place, value in enumerate(values)}
    codes = np.array([place_of.get(cell, -1) for cell in written])
    if are_dates:
        order = dates.find_order([value for value in values if dates.DATE.fullmatch(value)][:400])
        yield from _periods(name, np.array([*(dates.to_days(value, order) for value in values), None], float)[codes])
    elif len(values) > FEW_FEATURES and sum(to_number(cell, ".") is not None for cell in some) > 0.9 * len(some):
        numbers = np.array([*(to_number(value, ".") for value in values), None], float)[codes]
        yield Measured(name, np.where(np.abs(numbers) < 1e100, numbers, np.nan))
    else:
        yield Measured(name, codes, values)


def _periods(name: str, days: np.ndarray) -> Iterator[Measured]:
    """Dates as categories: days, months or years, to show a burst, and the sides of quartiles, to show a trend."""
    known = np.abs(days) < 1e6
    if not known.any():
        return
    dated = np.floor(days[known]).astype("datetime64[D]")

    def measured(codes: np.ndarray, values: list[str]) -> Measured:
        cells = np.full(len(days), -1)
        cells[known] = codes
        return Measured(name, cells, values)

    for unit in "DMY":
        periods, codes = np.unique(dated.astype(f"datetime64[{unit}]"), return_inverse=True)
        if len(periods) <= _MOST_PERIODS or unit == "Y":
            yield measured(codes, [f"{'on' if unit == 'D' else 'in'} {period}" for period in periods])
            break
    for day in np.sort(dated)[np.arange(1, 4) * len(dated) // 4]:
        yield measured(dated >= day, [f"before {day}", f"since {day}"])


def traits(columns: Sequence[Measured], labels: np.ndarray, weights: np.ndarray) -> dict[int, list[Trait]]:
    """Each cluster's most notable, one for a column. A sampled row stands for `weights` rows."""
    if not columns or np.ptp(labels) == 0:
        return {}
    contrasts = [(_means if column.values is None else _shares)(column, labels, weights) for column in columns]
    owners = np.repeat(np.arange(len(columns)), [contrast.shape[1] for contrast in contrasts])
    clusters, values, insides, outsides, effects = np.concatenate(contrasts, axis=1)
    repeats = max(Counter(column.name for column in columns).values())
    found: dict[int, list[Trait]] = {}
    for cluster, places in best_of_each(clusters.astype(int), np.abs(effects), TRAITS + 2 * repeats).items():
        best: dict[str, Trait] = {}
        for at in places:
            name, _, spellings = columns[owners[at]]
            if name not in best and len(best) < TRAITS:
                value = None if spellings is None else spellings[int(values[at])]
                best[name] = Trait(
                    feature=name, inside=insides[at], outside=outsides[at], effect=effects[at], value=value
                )
        found[cluster] = list(best.values())
    return found


def _means(column: Measured, labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Rows of cluster, value, inside, outside and effect, with a column for each notable difference."""
    known = np.isfinite(column.cells)
    labels, weights, cells = labels[known], weights[known], column.cells[known]
    origin = cells[0] if len(cells) else 0.0  # A large offset would cancel every digit of the variance.
    sums = np.array([np.bincount(labels, weights * (cells - origin) ** power) for power in range(3)])
    sides = np.stack([sums, sums.sum(axis=1, keepdims=True) - sums])
    means, squares = (sides[:, power] / np.maximum(sides[:, 0], 1e-9) for power in (1, 2))
    variances, counts = np.maximum(squares - means**2, 0), np.bincount(labels)
    effects, is_notable = _judged(means[0] - means[1], variances, counts, len(labels) - counts)
    return np.array([np.arange(len(counts)), np.zeros(len(counts)), *(means + origin), effects])[:, is_notable]


def _shares(column: Measured, labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """As `_means`, for the value that each cluster has most in excess."""
    known, spellings = column.cells >= 0, np.array([*(column.values or ()), ""], object)
    labels, weights, codes = labels[known], weights[known], column.cells[known]
    cells, cell_of, rows = np.unique(labels.astype(np.int64) * len(spellings) + codes, False, True, True)
    (clusters, values), having = np.divmod(cells, len(spellings)), np.bincount(cell_of, weights)
    totals, counts = np.bincount(labels, weights)[clusters], np.bincount(labels)[clusters]
    elsewhere = (np.bincount(values, having)[values] - having) / np.maximum(weights.sum() - totals, 1e-9)
    shares = np.array([having / totals, elsewhere]).round(9).clip(0, 1)
    effects, is_notable = _judged(shares[0] - shares[1], shares * (1 - shares), counts, len(labels) - counts)
    kept = np.flatnonzero(is_notable & (effects > 0) & (rows >= _FEWEST_ROWS) & (spellings[values] != ""))
    best = kept[[place for (place,) in best_of_each(clusters[kept], effects[kept], 1).values()]]
    return np.array([clusters, values, *shares, effects])[:, best]


def _judged(
    gaps: np.ndarray, variances: np.ndarray, n_inside: np.ndarray, n_outside: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The gaps in standard deviations, and whether each is both large and beyond chance."""
    # A column that is constant on both sides would have an infinite effect.
    effects = gaps / np.maximum(np.sqrt(variances.mean(axis=0)), np.abs(gaps) / 99 + np.finfo(float).tiny)
    errors = np.sqrt(variances.max(axis=0) / np.maximum(n_inside, 1) + variances[1] / np.maximum(n_outside, 1))
    is_sure = (np.abs(gaps) >= _STANDARD_ERRORS * errors) & (n_inside > 0) & (n_outside > 0)
    return effects, is_sure & (np.abs(effects) >= _NOTABLE_EFFECT)

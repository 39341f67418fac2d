"""The words that set each cluster apart. It needs no stop words, since a word that all use sets none apart."""

import unicodedata
from collections.abc import Sequence
from itertools import chain
from os.path import commonprefix
from typing import NamedTuple

import numpy as np

from osdsc.describe.sample import best_of_each

KEYWORDS = 6
_CHARACTERS = 2_000_000  # Read in all, shared among the texts.
_FEWEST_CHARACTERS = 200
_LONGEST_WORD = 40
_FEWEST_TEXTS = 2  # A word of one text describes that text, and could give it away.
_PHRASE_DICE = 0.5
_PHRASE_COUNT = 5
_LEAST_LIFT = 1.5
_IN_USE = 0.25  # Of a word's usual rate.
_STEM_LETTERS = 4
_KEPT = "\0'\u200c\u200d"  # The end of a text, the apostrophe, and the joiners of Persian and the scripts of India.


class Terms(NamedTuple):
    """Each pair of a row and a term that its text has, once. A term is a word, or two that go together."""

    rows: np.ndarray
    terms: np.ndarray
    spellings: list[str]
    texts: np.ndarray  # A number for each row, shared by rows of the same text.


def find_terms(texts: Sequence[str | None]) -> Terms:
    worded = _words(texts)
    words = list(chain.from_iterable(worded))
    spellings = list(dict.fromkeys(words))
    number_of, count = {word: number for number, word in enumerate(spellings)}, max(len(spellings), 1)
    terms = np.fromiter(map(number_of.__getitem__, words), np.int64, len(words))
    rows = np.repeat(np.arange(len(texts)), [len(some) for some in worded])

    # Two words that mostly come together are a term too.
    starts = np.flatnonzero((rows[1:] == rows[:-1]) & (terms[1:] != terms[:-1]))
    pairs, pair_of, together = np.unique(terms[starts] * count + terms[starts + 1], False, True, True)
    uses, (firsts, seconds) = np.bincount(terms, minlength=count), np.divmod(pairs, count)
    is_phrase = (together >= _PHRASE_COUNT) & (2 * together >= _PHRASE_DICE * (uses[firsts] + uses[seconds]))
    joined = is_phrase[pair_of]
    rows = np.concatenate([rows, rows[starts[joined]]])
    terms = np.concatenate([terms, len(spellings) + (np.cumsum(is_phrase) - 1)[pair_of[joined]]])
    phrases = zip(firsts[is_phrase].tolist(), seconds[is_phrase].tolist(), strict=True)
    spellings += [f"{spellings[first]} {spellings[second]}" for first, second in phrases]

    is_telling = np.array([1 < len(term) <= _LONGEST_WORD and not term.isdigit() for term in spellings], bool)
    cells = np.sort((rows * len(spellings) + terms)[is_telling[terms]])
    rows, terms = np.divmod(cells[np.diff(cells, prepend=-1) > 0], max(len(spellings), 1))
    numbers: dict[str | None, int] = {}
    return Terms(rows, terms, spellings, np.array([numbers.setdefault(text, len(numbers)) for text in texts], np.int64))


def _words(texts: Sequence[str | None]) -> list[list[str]]:
    """Runs of letters, digits and marks. Python's \\w lacks the marks, and would break every word of Hindi or Tamil."""
    most = max(_CHARACTERS // max(len(texts), 1), _FEWEST_CHARACTERS)
    starts = [text[:most].rpartition(" ")[0] if text and len(text) > most else text or "" for text in texts]
    whole = (
        unicodedata.normalize("NFKC", "\0".join(text.replace("\0", " ") for text in starts)).replace("İ", "i").lower()
    )
    codes = np.frombuffer(whole.replace("\u2019", "'").encode("utf-32-le", "replace"), "<u4")
    kept = np.zeros(codes.max(initial=0) + 1, "<u4")
    for code in np.flatnonzero(np.bincount(codes)).tolist():
        kept[code] = code if unicodedata.category(chr(code))[0] in "LMN" or chr(code) in _KEPT else ord(" ")
    spaced = kept[codes].tobytes().decode("utf-32-le").split("\0")
    return [f" {text} ".replace(" '", " ").replace("' ", " ").split() for text in spaced[: len(texts)]]


def keywords(found: Terms, labels: np.ndarray, weights: np.ndarray) -> dict[int, list[str]]:
    """Each cluster's best. A sampled row stands for `weights` rows.

    A term counts by the share of the cluster's rows that have it, by the log of its lift over all other rows, and by
    how few rows and other clusters use it, which keeps a manner of speaking below a subject.
    """
    count, totals, sampled = max(len(found.spellings), 1), np.bincount(labels, weights), np.bincount(labels)
    cells, firsts, cell_of = np.unique(labels[found.rows].astype(np.int64) * count + found.terms, True, True)
    clusters, terms = np.divmod(cells, count)
    having, texts = np.bincount(cell_of, weights[found.rows]), found.texts[found.rows]
    is_varied = np.bincount(cell_of, texts != texts[firsts][cell_of]) >= _FEWEST_TEXTS - 1
    # Where all of a cluster's rows say the same, that is what it is about.
    is_varied |= (having >= 0.999 * totals[clusters]) & (sampled[clusters] >= _FEWEST_TEXTS)
    everywhere, whole = np.bincount(terms, having)[terms], totals.sum()
    inside = having / totals[clusters]
    # Adding what a few rows would keeps a rare word's lift finite.
    outside = (everywhere - having) / np.maximum(whole - totals[clusters], 1) + 1 / len(labels) + 0.002
    surely = inside - np.sqrt(inside * np.abs(1 - inside) / sampled[clusters])
    users = np.bincount(terms, (inside >= _IN_USE * everywhere / whole) * totals[clusters])[terms] - totals[clusters]
    rarity = 1.02 - users.clip(0) / np.maximum(whole - totals[clusters], 1)
    # In every language, the words that carry least are the shortest. A phrase says more than either of its words.
    substance = np.array(
        [min(len(term.encode()) / 3, 1) ** 3 * (1.2 if " " in term else 1) for term in found.spellings]
    )
    merits = surely * np.log(inside / outside) * np.log1p(1 / outside) * rarity**2 * substance[terms]
    kept = np.flatnonzero(is_varied & (inside >= _LEAST_LIFT * outside))
    best = best_of_each(clusters[kept], merits[kept], 2 * KEYWORDS)
    return {
        cluster: _distinct([found.spellings[term] for term in terms[kept[places]]]) for cluster, places in best.items()
    }


def _distinct(terms: list[str]) -> list[str]:
    """Without a term that repeats a better one, as its plural or as a part of its phrase."""
    kept: list[str] = []
    for term in terms:
        if not any(_are_forms(word, used) for other in kept for used in other.split() for word in term.split()):
            kept.append(term)
    return kept[:KEYWORDS]


def _are_forms(one: str, other: str) -> bool:
    if one[0] != other[0]:
        return False
    shared = len(commonprefix([one, other]))  # noqa: RUF071
    is_plural = shared == min(len(one), len(other)) >= max(len(one), len(other), _STEM_LETTERS) - 1
    return one == other or is_plural or shared >= max(_STEM_LETTERS, min(len(one), len(other)) - 1, len(one) - 3)

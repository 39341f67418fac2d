"""The judge's constants. `benchmarks/fit_judge.py` fits them, and docs/method.md gives the formula."""

from typing import NamedTuple


class Tuning(NamedTuple):
    # From a boundary's valley level to its height, which is 1 where it is as likely real as arbitrary.
    arbitrary_level: float = 0.997
    luck: float = 0.306  # A boundary looks deeper than it is when few edges cross it...
    line_dimension: float = 1.59  # ...when the data lies along a line, where chance alone makes deep valleys...
    short_list_luck: float = 3.52  # ...and when the neighbour lists are short.
    sharpness: float = 30  # Of the step from real to arbitrary.

    # A boundary's value.
    depth_weight: float = 0.448
    peak_cost: float = 3.47
    peak_links: float = 15.5  # Fewer links than this cannot show that a boundary runs through a peak.
    small_cost: float = 0.837
    small_share: float = 0.0509

    # A partition's gain in surprise.
    wide_dimension: float = 7.5  # Well below this, any cut is cheap, and surprise says nothing.
    surprise_price: float = 0.555
    chance_price: float = 9.28
    node_price: float = 1.24  # For a user's graph: what naming a node's cluster costs.
    network_weight: float = 20.7  # Such a graph often has no valleys.

    # Among partitions into k.
    gain_weight: float = 4.46
    mixture_credit: float = 0.509  # Boundaries drawn from the features were not fitted to the graph's noise.
    ward_credit: float = 0.0176

    # Among values of k.
    count_gain_weight: float = 82.0
    jump_weight: float = 0.389
    eigengap_weight: float = 1.12


TUNING = Tuning()

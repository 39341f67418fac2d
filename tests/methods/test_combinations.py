import pytest

from osdsc.settings import Clustering


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"method": "kmeans"}, "give n_clusters"),
        ({"kernel": "gaussian", "sigma": 1, "gamma": 1}, "give one"),
        ({"gamma": 1}, "need kernel: gaussian"),
        ({"kernel": "cosine"}, "needs metric: cosine"),
        ({"preset": "thesis", "solver": "none"}, "needs eigenvectors"),
    ],
)
def test_an_impossible_combination_is_refused_by_name(given, cause):
    with pytest.raises(ValueError, match=cause):
        Clustering(**given)

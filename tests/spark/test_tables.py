"""Tables with odd lines, codes, gaps, places and categories come out on Spark as in one process."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score

from osdsc.trials.in_process import run_in_process
from osdsc.trials.trial import Trial

pytestmark = pytest.mark.spark


def test_a_table_is_read_and_reshaped_as_in_one_process(run, tmp_path):
    rng, groups = np.random.default_rng(0), np.arange(1500) % 3
    frame = pd.DataFrame({"name": [f"={row}" for row in range(1500)], "kind": np.array(["a", "b", "c"])[groups]})
    frame["lat"], frame["lon"] = 30 * groups + rng.normal(size=1500), (rng.normal(size=1500) + 360) % 360 - 180
    frame["spend"] = np.where(rng.random(1500) < 0.1, -999, 9.0**groups * rng.lognormal(0, 0.3, 1500))
    (tmp_path / "a.csv").write_text(frame.to_csv(index=False).replace("\n=900,", "\n\n=900,"))
    data = {"path": str(tmp_path / "a.csv"), "id": "name", "impute": "median"}
    fit = {"data": data | {"columns": "kind,lat,lon,spend", "missing": -999}, "clustering": {"n_clusters": 3}}
    labels, model = str(tmp_path / "l.csv"), str(tmp_path / "m.npz")

    spread = run(20_000, **fit, output={"labels": labels, "model": model}, overview=True)
    fitted = pd.read_csv(labels)
    alone = run_in_process(Trial(**fit, output={"labels": labels}))
    assert adjusted_rand_score(groups, fitted["cluster"]) == 1 and fitted["name"][0] == "'=0"
    assert spread.scores.silhouette == pytest.approx(alone.scores.silhouette, abs=0.02) and not spread.doubts
    for subject in ("1 blank", "on the sphere", "Took logs", "from similar rows", "apostrophe before 1,500 cells"):
        assert subject in " ".join(spread.notes) and subject in " ".join(alone.notes)

    run(20_000, task="predict", model=model, data=data, output={"labels": labels})
    pd.testing.assert_frame_equal(pd.read_csv(labels), fitted)

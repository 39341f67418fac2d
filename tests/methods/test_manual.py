import re
from pathlib import Path

from sklearn.metrics import adjusted_rand_score


def test_the_examples_of_the_python_page_run(tmp_path, monkeypatch):
    docs = Path(__file__).parents[2] / "docs"
    page = (docs / "python.md").read_text()
    (tmp_path / "docs").symlink_to(docs)
    monkeypatch.chdir(tmp_path)
    names = {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), names)
    assert adjusted_rand_score(names["y"][1500:], names["new_labels"]) > 0.6

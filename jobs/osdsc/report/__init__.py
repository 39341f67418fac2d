"""The report: one self-contained HTML page about a run or a fitted estimator. `page.py` puts it together."""

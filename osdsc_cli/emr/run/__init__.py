"""One run on EMR: its ledger, and launching, watching and collecting it."""

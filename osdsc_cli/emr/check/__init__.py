"""`osdsc cluster check`: the smallest real run, and what it proves."""

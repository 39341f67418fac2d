"""The clients, and the calls that need care: polling, and sending exactly once."""

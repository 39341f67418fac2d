"""The osdsc command line."""

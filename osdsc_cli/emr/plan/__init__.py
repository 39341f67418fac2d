"""Requests as data, the checks made before billing, and prices."""

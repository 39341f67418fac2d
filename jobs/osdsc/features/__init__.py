"""The first stage: from the user's columns to distinct float32 points."""

"""A trial, its result, and the engine that runs it in this process."""

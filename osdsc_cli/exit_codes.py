"""What the command exits with, besides 0."""

import signal

FAILED = 1
BAD_INPUT = 2
AWS_FAILED = 3
STILL_RUNNING = 4
INTERRUPTED = 128 + signal.SIGINT
TERMINATED = 128 + signal.SIGTERM

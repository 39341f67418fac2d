"""Starting and ending this process quickly."""

import gc
import os
import sys
import time

LAUNCHED = time.time()


def start_lean() -> None:
    """Spare the process what only slows its start. To be called before numpy is imported."""
    # Imports make a few hundred thousand objects that live for ever, and the default collects after every 700.
    gc.set_threshold(200_000)
    # The stages run their own threads, so those that OpenBLAS starts as it loads would only spin.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")  # Looking for them reads every installed package's metadata.


def exit_now() -> None:
    """Skip the interpreter's teardown, which takes longer than clustering a small file. Outputs are closed by now."""
    import atexit

    atexit._run_exitfuncs()
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(0)

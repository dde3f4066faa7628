"""A forked process has XLA's thread pools without their threads, so whatever XLA is asked to do there hangs."""

import os

_user: int | None = None


def is_forked() -> bool:
    """Whether a process that this one was forked from had used JAX. Every call that runs a kernel asks first."""
    global _user
    _user = _user or os.getpid()
    return _user != os.getpid()


def refuse_if_forked() -> None:
    if is_forked():
        raise RuntimeError(
            "This call needs XLA, which hangs in a process that was forked after a fit. Start the workers with "
            "multiprocessing.get_context('spawn'), or pass all the datasets in one call."
        )

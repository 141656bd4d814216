"""A short busy wait, for threads that expect work sooner than the system could wake them."""

from nearkin.kernels.machine.compiler import kernel
from nearkin.kernels.machine.instructions import pause_and_read
from nearkin.kernels.machine.spans import Span

_PATIENCE = 25_000  # pauses: about half a millisecond


@kernel
def linger(signal: Span, seen: int) -> None:
    """Return when the signal is no longer ``seen``, or soon anyway."""
    for _ in range(_PATIENCE):
        if pause_and_read(signal) != seen:
            return

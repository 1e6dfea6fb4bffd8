"""Has each task on a device first see that its card still answers. Nothing here resets a card."""

from __future__ import annotations

import os
import signal
from collections.abc import Callable

from tileops.diagnostics import Refused
from tileops.port.verify.codes import CARD_SILENT
from tileops.port.verify.isolation import Finished, Task
from tileops.port.verify.server import SLOT

CARD_ALONE = Task(f"{__name__}:answers", {})

_ANSWER_SECONDS = 120


def answers(emit: Callable[..., None]) -> bool:
    """It also makes this job's card the current one."""
    import torch

    from tileops.device import get_device_backend

    emit(card="the card")
    # With no handler, the signal ends even a process that waits inside the driver.
    signal.alarm(_ANSWER_SECONDS)
    try:
        backend = get_device_backend()
        card = int(os.environ[SLOT]) % backend.device_count()
        emit(card=f"card {card}")
        backend.set_device(card)
        is_right = (torch.ones(1024, device=backend.name) * 2).sum().item() == 2048
    except RuntimeError as error:
        emit(card_error=" ".join(str(error).split())[:300])
        is_right = False
    signal.alarm(0)
    emit(answered=is_right)
    return is_right


def require_answer(finished: Finished, after: str) -> None:
    """A task that found its card silent has no result. `after` is what last went wrong, if any."""
    if (cards := finished.of_kind("card")) and not any(finished.of_kind("answered")):
        message = f"{cards[-1]} does not answer{after and f' after {after}'}."
        raise Refused(CARD_SILENT.at(" ".join([message, *finished.of_kind("card_error")])))

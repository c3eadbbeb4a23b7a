"""A subprocess call that reports which accelerator this environment's torch can use."""

from __future__ import annotations

from importlib.util import find_spec

from trainway.runtime.replies import AcceleratorReply, reply_to_call


def accelerator() -> AcceleratorReply:
    if not find_spec("torch"):  # as a script's own environment may be
        return {"device": "cpu", "count": 0}
    import torch  # noqa: PLC0415 (it may be absent)

    found = torch.accelerator.current_accelerator(check_available=True)
    if found is None:
        return {"device": "cpu", "count": 0}
    return {"device": found.type, "count": torch.accelerator.device_count()}


if __name__ == "__main__":
    reply_to_call(accelerator)

"""GeomLoss. It is run by the Python of the environment made from peers.txt."""

from collections.abc import Callable
from importlib import metadata
from typing import Any

import harness
from samples import two_samples


def geomloss(n: int, d: int, backend: str) -> Callable[[], Any]:
    import torch
    from geomloss import SamplesLoss

    *arrays, bandwidth = two_samples(n, d)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    x, y = (torch.tensor(a, device=device, requires_grad=True) for a in arrays)
    # GeomLoss takes exp(-d² / 2 blur²), and returns half the squared MMD.
    loss = SamplesLoss("gaussian", blur=bandwidth / 2**0.5, backend=backend)

    def run() -> list[Any]:
        value = 2 * loss(x, y)
        return [t.detach().cpu().numpy() for t in (value, *torch.autograd.grad(value, (x, y)))]

    return run


def prepare(case: str, *arguments: Any) -> Callable[[], Any]:
    return geomloss(arguments[0], arguments[1], {"dense": "tensorized", "keops": "online"}[case])


if __name__ == "__main__":
    names = ("torch", "geomloss", "pykeops")
    harness.serve(prepare, ", ".join(f"{name} {metadata.version(name)}" for name in names))

"""The ways to restore one tile. Each is set up once for an image, and can be sent to another process."""

from piddpm_runtime.engine.layout import Layout
from piddpm_runtime.engine.methods import planes, stacks
from piddpm_runtime.engine.methods.base import Layers, Method
from piddpm_runtime.engine.methods.whole import WholeSampler

__all__ = ["Layers", "Method", "method_for"]


def method_for(name: str, layout: Layout) -> type[Method]:
    if layout.built_in:
        return WholeSampler
    family = stacks if layout.slices else planes
    return {"pi-ddpm": family.Diffusion, "richardson-lucy": family.RichardsonLucy, "wiener": family.Wiener}[name]

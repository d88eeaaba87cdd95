"""The ways to restore one tile. Each is set up once for an image, and can be sent to another process."""

from piddpm_runtime.layout import Layout
from piddpm_runtime.methods import planes, stacks
from piddpm_runtime.methods.base import Layers, Method

__all__ = ["Layers", "Method", "method_for"]


def method_for(name: str, layout: Layout) -> type[Method]:
    family = stacks if layout.slices else planes
    return {"pi-ddpm": family.Diffusion, "richardson-lucy": family.RichardsonLucy, "wiener": family.Wiener}[name]

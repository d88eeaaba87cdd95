"""From the user's options to the method that carries them out."""

from piddpm_runtime.methods.base import Method
from piddpm_runtime.methods.classical import RichardsonLucy, Wiener
from piddpm_runtime.methods.diffusion.method import Diffusion
from piddpm_runtime.methods.graph import OneGraph
from piddpm_runtime.models.catalogue import shipped_for
from piddpm_runtime.models.session import ModelFile
from piddpm_runtime.options import Options


def choose_method(options: Options, axes: str = "YX", blind: bool = False) -> Method:
    """The method for frames with these axes. `blind` says that the optics are only estimated.

    A model or a device that cannot do what is asked is refused, so this also serves to check the options early.
    """
    if options.method == "richardson-lucy":
        return RichardsonLucy(options.iterations)
    if options.method == "wiener":
        return Wiener()
    source = ModelFile(options.model or shipped_for(options.preset, axes, options.upscale, blind), options.device)
    return OneGraph.from_file(source, options) or Diffusion(source, source.load().spec, options, blind)

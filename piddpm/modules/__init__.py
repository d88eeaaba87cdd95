"""The LightningModules."""

from piddpm.modules.ddpm import DDPM
from piddpm.modules.pi_ddpm import PIDDPM

__all__ = ["DDPM", "PIDDPM"]

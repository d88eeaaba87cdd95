"""Restoring frames while pymmcore-plus acquires them."""

from piddpm_runtime.integrations.micromanager.backlog import Skipped
from piddpm_runtime.integrations.micromanager.handler import LiveRestorer, Restored

__all__ = ["LiveRestorer", "Restored", "Skipped"]

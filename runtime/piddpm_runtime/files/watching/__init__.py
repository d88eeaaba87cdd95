"""Restoring the images that appear in a folder, each once its writer has finished."""

from piddpm_runtime.files.watching.watcher import SETTLE_SECONDS, Watcher

__all__ = ["SETTLE_SECONDS", "Watcher"]

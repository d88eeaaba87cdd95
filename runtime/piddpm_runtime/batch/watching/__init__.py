"""Restoring the images that appear in a folder, each once its writer has finished."""

from piddpm_runtime.batch.watching.watcher import SETTLE_SECONDS, Watcher

__all__ = ["SETTLE_SECONDS", "Watcher"]

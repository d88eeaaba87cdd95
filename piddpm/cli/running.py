"""What the commands that run for long share: a cluster, and a bar for their progress."""

from argparse import Namespace
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from piddpm_runtime.tiles.cluster import Cluster


def add_scheduler(group: Any) -> None:
    """Add the flag that `cluster_of` reads."""
    group.add_argument("--scheduler", metavar="ADDRESS", help="run on the workers of this Dask scheduler")


def cluster_of(arguments: Namespace) -> AbstractContextManager["Cluster | None"]:
    """The cluster that was asked for, if one was."""
    from piddpm_runtime.tiles.cluster import connect

    return connect(arguments.scheduler) if arguments.scheduler else nullcontext()


def progress_bar(total: float) -> Any:
    """A tqdm bar of the share done and the time left. It shows only in a terminal."""
    from tqdm import tqdm

    return tqdm(total=total, bar_format="{l_bar}{bar}| {elapsed}<{remaining}", disable=None, leave=False)

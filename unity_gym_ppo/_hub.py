"""The Hugging Face Hub's client, and ``hf://owner/name`` in the place of a path."""

import os
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

_ADDRESS = re.compile(r"hf:[/\\]+(.*)", re.DOTALL)  # A Path keeps one slash, and on Windows turns it around.


def is_on_hub(path: object) -> bool:
    return isinstance(path, str | os.PathLike) and _ADDRESS.match(str(path)) is not None


def local_path(path: str | os.PathLike[str]) -> Path:
    """A path as it is. For ``hf://owner/name``, or a file below that, where it has been downloaded to."""
    if (address := _ADDRESS.match(os.fspath(path))) is None:
        return Path(path)
    parts = re.split(r"[/\\]+", address[1].rstrip("/\\"))
    if len(parts) < 2 or ".." in parts:
        raise ValueError(
            f"Write a model on the Hub as hf://owner/name, or hf://owner/name/FILE, not hf://{address[1]}."
        )
    return _cached("/".join(parts[:2])).joinpath(*parts[2:])


@cache
def _cached(repo_id: str) -> Path:
    """A folder for each commit, so that no file of an earlier one is left among them."""
    with calling_hub(repo_id) as hub:
        commit, name = hub.repo_info(repo_id).sha, repo_name(repo_id)
        folder = import_hub().cached_assets_path("unity_gym_ppo", repo_id, commit) / name
        hub.snapshot_download(repo_id, revision=commit, local_dir=folder)
    return folder


def repo_name(repo_id: str) -> str:
    if not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", repo_id):
        raise ValueError(f"A repository's id is written owner/name, not {repo_id!r}.")
    return repo_id.partition("/")[2]


def import_hub() -> Any:
    try:
        import huggingface_hub
    except ImportError:
        raise ImportError("The Hub needs its client: pip install huggingface_hub, or the extra [hub].") from None
    return huggingface_hub


@contextmanager
def calling_hub(repo_id: str) -> Iterator[Any]:
    """Its client finds the user's token by itself, so none passes through this library."""
    hub = import_hub()
    repo_name(repo_id)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="huggingface_hub")
            yield hub.HfApi()
    except Exception as error:  # The client's HTTP library has exception classes of its own.
        status = getattr(getattr(error, "response", None), "status_code", None)
        if status is None and "Bearer " in str(error):  # It quotes a header that it cannot send.
            raise OSError("The Hub's token has a character that none may have. Log in with: hf auth login.") from None
        hint = " Check the name, and log in with: hf auth login." if status in (401, 403, 404) else ""
        raise OSError(f"The Hub's repository {repo_id} could not be used.{hint} {error}") from error

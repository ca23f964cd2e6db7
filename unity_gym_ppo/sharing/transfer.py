"""A run's folder to and from the Hub, in the layout of ``mlagents-push-to-hf``."""

import json
import re
import shutil
import tempfile
import warnings
from pathlib import Path
from typing import Any

from unity_gym_ppo._files import INSTEAD
from unity_gym_ppo._hub import calling_hub, import_hub, repo_name
from unity_gym_ppo._logging import log
from unity_gym_ppo.checkpoints.results import ResultsFolder, newest_copy
from unity_gym_ppo.config.run_config import RunConfig, load_config
from unity_gym_ppo.config.section import written
from unity_gym_ppo.config.yaml_file import dump_yaml
from unity_gym_ppo.scenes.catalog import SCENES
from unity_gym_ppo.sharing.model_card import model_card


def push(folder: Path, repo_id: str, message: str, config_name: str, is_private: bool) -> str:
    """The folder is not changed. Returns the repository's address."""
    if not folder.is_dir() or not (results := ResultsFolder.around(folder)).behaviors():
        raise ValueError(f"{folder} is not the folder of a run with a checkpoint. Name it as results/RUN_ID.")
    config = load_config(newest_copy(results.path / config_name))
    settings = _without_the_game(config)  # Its path and arguments may be private.
    behaviors = {name: written(config.behavior(name)) for name in results.behaviors()}
    files: dict[str, Any] = {**_files_of(results.path), "README.md": model_card(results, config, repo_id).encode()}
    files[Path(config_name).as_posix()] = dump_yaml(settings).encode()
    files["config.json"] = json.dumps({**settings, "behaviors": behaviors}).encode()
    with calling_hub(repo_id) as hub:
        additions = [import_hub().CommitOperationAdd(name, content) for name, content in files.items()]
        address = hub.create_repo(repo_id, private=is_private or None, exist_ok=True)
        if is_private and not hub.repo_info(repo_id).private:
            raise ValueError("It is there already, and is public, so nothing was sent. Choose another --repo-id.")
        hub.create_commit(repo_id, additions, commit_message=message)
    return str(address)


def _files_of(folder: Path) -> dict[str, Path]:
    """By its name in the repository, each file or the copy written in its place. No hidden file, and no link."""
    files = {}
    for path in sorted(folder.rglob("*")):
        is_hidden = any(part.startswith(".") for part in path.relative_to(folder).parts)
        if path.is_file() and not is_hidden and not path.is_symlink():
            usual = path.with_stem(re.sub(f"{INSTEAD}$", "", path.stem))
            name = usual.relative_to(folder).as_posix()
            files[name] = newest_copy(usual) if name in files else path
    return files


def pull(repo_id: str, parent: Path) -> Path:
    """Into a folder in ``parent`` that is named like the repository. It appears whole or not at all."""
    folder = parent / repo_name(repo_id)
    if folder.exists() and any(folder.iterdir()):
        raise FileExistsError(f"{folder} is not empty. Move it away, or choose another --local-dir.")
    parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".", dir=parent) as scratch:
        with calling_hub(repo_id) as hub:
            hub.snapshot_download(repo_id, local_dir=(download := Path(scratch, "run")))
        shutil.rmtree(download / ".cache", ignore_errors=True)
        for path in list(download.rglob("*")):
            if path.is_file() and path.suffix.lower() in (".yaml", ".yml"):
                _forget_the_game(path)
        if folder.exists():
            folder.rmdir()
        download.rename(folder)
    return folder


def _forget_the_game(path: Path) -> None:
    """``--resume`` starts the program that a run's configuration names, which a stranger must not choose."""
    try:
        config = load_config(path)
    except ValueError:
        if path.name.lower().startswith("configuration"):  # Whoever mended it would start that program.
            path.replace(aside := path.with_name(f"{path.name}.txt"))
            warnings.warn(
                f"{path.name} is not a configuration that this version reads, so it is now {aside.name}. If you mend "
                "it, remove its env_path, which names a program to start.",
                stacklevel=2,
            )
        return
    settings = _without_the_game(config)
    if settings["env_settings"]["env_path"] != config.env_settings.env_path:
        log.info(f"{path.name} no longer names the game that it was trained on. Name yours with --env.")
    if load_config(settings).as_dict() != config.as_dict():
        path.write_text(dump_yaml(settings), encoding="utf-8")


def _without_the_game(config: RunConfig) -> dict[str, Any]:
    """Nor the folders that the run was written to. A built-in scene stays."""
    settings = config.as_dict()
    if config.env_settings.env_path not in [f"scene:{name}" for name in SCENES]:
        settings["env_settings"] |= {"env_path": None, "env_args": []}
    del settings["checkpoint_settings"]
    return settings

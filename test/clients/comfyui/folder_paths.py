"""Stands in for ComfyUI's module of this name: the functions that nodes call to list and find model files."""

import os
from pathlib import Path

models_dir = str(Path(__file__).parent / "models")
_FOLDERS = {"checkpoints": [], "loras": [], "embeddings": [], "diffusion_models": ["unet"]}
folder_names_and_paths = {
    kind: ([f"{models_dir}/{name}" for name in [*older, kind]], {".safetensors", ".pt"})
    for kind, older in _FOLDERS.items()
}


def map_legacy(kind):
    return "diffusion_models" if kind == "unet" else kind


def get_folder_paths(kind):
    return list(folder_names_and_paths[map_legacy(kind)][0])


def filter_files_extensions(names, extensions):
    return sorted(name for name in names if Path(name).suffix.lower() in extensions)


def get_filename_list(kind):
    names = {os.path.relpath(file, folder) for folder in get_folder_paths(kind) for file in Path(folder).rglob("*")}
    return filter_files_extensions(names, folder_names_and_paths[map_legacy(kind)][1])


def get_full_path(kind, name):
    return next(filter(os.path.isfile, (f"{folder}/{name}" for folder in get_folder_paths(kind))), None)


def get_full_path_or_raise(kind, name):
    if path := get_full_path(kind, name):
        return path
    raise FileNotFoundError(f"No {name} among the {kind}.")

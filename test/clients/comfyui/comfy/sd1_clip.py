"""Stands in for ComfyUI's text encoder, which looks for an embedding in folders and not through `folder_paths`."""

from pathlib import Path


def load_embed(name, folders, size):
    folders = [folders] if isinstance(folders, str) else folders
    files = [Path(folder, name + suffix) for folder in folders for suffix in ("", ".safetensors", ".pt")]
    return next((file.read_text() for file in files if file.is_file()), None)

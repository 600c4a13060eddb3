"""Stands in for ComfyUI's executor. A prompt is a list of loaders, each a kind of model and a name."""

import asyncio
from contextvars import copy_context
from pathlib import Path

import folder_paths
from comfy import sd1_clip
from comfy_execution.utils import node


def as_node(function, *inputs):
    context = copy_context()
    context.run(node.set, "a node")
    return context.run(function, *inputs)


def look_at_every_file(kind):
    """As nodes do that put previews in their pickers, and as ComfyUI's asset scanner does."""
    return {name: folder_paths.get_full_path(kind, name) for name in folder_paths.get_filename_list(kind)}


class PromptExecutor:
    def __init__(self):
        self.reset()

    def reset(self):
        self.cache = {}

    def execute(self, prompt):
        asyncio.run(self.execute_async(prompt))

    async def execute_async(self, prompt):
        """Results are cached by a node's inputs. All paths are asked for before any is read, as one node may do."""
        paths = {}
        for kind, name in (loader for loader in prompt if loader not in self.cache):
            look_at_every_file(kind)
            if kind == "embeddings":
                self.cache[kind, name] = as_node(sd1_clip.load_embed, name, folder_paths.get_folder_paths(kind), 768)
            else:
                paths[kind, name] = as_node(folder_paths.get_full_path_or_raise, kind, name)
        self.cache.update({loader: Path(path).read_text() for loader, path in paths.items()})
        self.result = {"outputs": [self.cache[loader] for loader in prompt], "loaded": len(paths)}

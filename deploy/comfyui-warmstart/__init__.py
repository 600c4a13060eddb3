"""Lists a Warmstart endpoint's files in ComfyUI's pickers. Copy this folder into `custom_nodes`."""

from warmstart.engines.comfyui.hooks import extend_execution

extend_execution()

# It adds no node, and ComfyUI reports an extension without this name as failed.
NODE_CLASS_MAPPINGS: dict[str, type] = {}

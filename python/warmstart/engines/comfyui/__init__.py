"""The ComfyUI extension. The folder that goes into `custom_nodes` only calls `hooks`."""

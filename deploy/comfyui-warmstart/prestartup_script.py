"""ComfyUI runs this file first, before it imports PyTorch."""

from warmstart.engines.comfyui.hooks import extend_folders

extend_folders()

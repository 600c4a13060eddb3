"""Stands in for ComfyUI's module of this name, which tells whether a node's own function is running."""

from contextvars import ContextVar

node = ContextVar("node", default=None)
get_executing_context = node.get

#!/bin/sh
# A ComfyUI worker whose pickers list the endpoint's library. ComfyUI's Python needs `pip install ./python` first.
# Usage: comfyui.sh COMFYUI_FOLDER [COMFYUI'S FLAGS]
set -eu
comfyui=${1:?"Give ComfyUI's folder."}
shift

cp -R "$(dirname "$0")/../deploy/comfyui-warmstart" "$comfyui/custom_nodes/"
exec python "$comfyui/main.py" "$@"

#!/bin/sh
# A llama.cpp worker: pulls one model of the endpoint's release, with all its parts if it is split, and serves it.
# Usage: [GGUF='*Q4_K_M*'] [MODEL_DIR=/models] llama-cpp.sh [LLAMA-SERVER'S FLAGS]
set -eu
dir=${MODEL_DIR:-/tmp/model}
pattern=${GGUF:-*}
pattern=${pattern%.gguf}.gguf

# A projector for images is a GGUF too, and is no model by itself.
warmstart pull "$dir" --include "$pattern" --exclude '*mmproj*'

# llama.cpp is given a split model's first part, and finds the others beside it.
model=$(find "$dir/" -name .warmstart -prune -o -name "$pattern" ! -name '*mmproj*' \
  \( -name '*-00001-of-?????.gguf' -o ! -name '*-?????-of-?????.gguf' \) -print)
if [ ! -f "$model" ]; then
  printf '%s must match the file name of one model. Set GGUF to choose. It matches:\n%s\n' "$pattern" "$model" >&2
  exit 1
fi

# The files are still in the page cache, which llama.cpp maps with no copy. A warm-up would only delay the first request.
exec llama-server --model "$model" --no-warmup "$@"

#!/bin/sh
# Publishes a folder to MODEL:staging, and promotes that version to MODEL:production once staging serves it.
# If production has canaries, $CANARY_CHECK is given its name and the new release, and decides whether that goes live.
set -eu

if [ $# -lt 3 ]; then
  echo "usage: promote.sh FOLDER MODEL STAGING_ENDPOINT [SMOKE_TEST...]" >&2
  exit 2
fi
folder=$1 model=$2 staging=$3
shift 3

version_in() {
  node -p 'JSON.parse(process.argv[1]).version' "$1"
}

# Read first, so that a promotion by someone else in the meantime is noticed and not overwritten.
production=$(warmstart model show "$model:production" --json)
before=$(version_in "$production")

published=$(warmstart publish "$folder" "$model:staging" --wait --timeout 30m --json)
version=$(version_in "$published")

require_served() {
  served=$(warmstart resolve "$staging")
  if ! printf '%s\n' "$served" | grep -Fqx "$model@$version"; then
    echo "error: $staging serves $served, and not $model@$version. Nothing was promoted." >&2
    exit 1
  fi
}

require_served
# The smoke test, if one was given. If staging has switched meanwhile, it may have tested another version.
"$@"
require_served

# By version and not by tag: staging may have moved on since it was checked.
moved=$(warmstart model tag "$model@$version" production --if-version "$before" --wait --timeout 30m --json)
echo "$model:production is $version."

rollouts=$(node -p 'JSON.parse(process.argv[1]).rollouts.map((each) => `${each.endpoint}/${each.release}`).join(" ")' "$moved")
for rollout in $rollouts; do
  endpoint=${rollout%/*} release=${rollout#*/}
  status=$(warmstart status "$endpoint" --json)
  judged=$(node -p '[...new Set([JSON.parse(process.argv[1]).live.id, process.argv[2]])].join()' "$status" "$release")
  if [ -z "${CANARY_CHECK:-}" ]; then
    # Nothing has judged a canary, so it is left for a person.
    warmstart status "$endpoint"
  elif "$CANARY_CHECK" "$endpoint" "$release"; then
    # By release, here and below, since a newer version may have become the canary during the check.
    warmstart promote "$endpoint" --release "$release" --wait --timeout 30m
  else
    warmstart rollback "$endpoint" --if-releases "$judged"
    echo "error: $release failed its check on $endpoint, and was rolled back." >&2
    exit 1
  fi
done

#!/usr/bin/env bash
# Copy to ci/tailfault-gate.sh. It runs nightly.yaml and gates the run, as one of two jobs:
#   first   passes after exit 3, and leaves runs/undecided for the second job
#   rerun   decides, on another host, with the first job's runs/
# The history is the branch tailfault-history. These variables count when they are not empty:
#   SAVE_TO  where to push that branch; without it the history is only read
#   START    there is no history yet, so begin one
#   ACCEPT, PIN  the gate's --accept and --pin
set -euo pipefail
job=$1
history=tailfault-history
export GIT_AUTHOR_NAME=tailfault GIT_AUTHOR_EMAIL=tailfault@localhost
export GIT_COMMITTER_NAME=tailfault GIT_COMMITTER_EMAIL=tailfault@localhost

# A job that can't reach the history fails here. It must not pass as the first night of a new one.
branch=$(git ls-remote origin "refs/heads/$history")
if [ -n "$branch" ]; then
  git fetch --quiet origin "refs/heads/$history"
  last=FETCH_HEAD
else
  last=$(git commit-tree -m "Start the history" "$(git mktree </dev/null)")
fi
git worktree add --quiet --force --detach "$history" "$last"
if [ -z "${START:-}$(git -C "$history" ls-files '*.json')" ]; then
  echo "The branch $history is missing or holds no run. Restore it; or, to begin a new history," \
    "start this job by hand with START." >&2
  exit 4
fi
if [ "$job" = rerun ]; then cp -r runs/first "$history/"; fi

status=0
tailfault run nightly.yaml --out "runs/$job" --yes || status=$?
case $status in 0 | 1 | 3) ;; *) exit "$status" ;; esac
status=0
tailfault gate "runs/$job" --history "$history" ${ACCEPT:+--accept} ${PIN:+--pin} || status=$?

if [ -n "${SAVE_TO:-}" ] && [ -d "$history/gated" ]; then
  git -C "$history" add --force gated
  git -C "$history" commit --quiet --allow-empty -m "Gate a run: exit $status"
  git -C "$history" push --quiet "$SAVE_TO" "HEAD:refs/heads/$history"
fi
if [ "$job" = first ] && [ "$status" = 3 ]; then
  touch runs/undecided
  exit 0
fi
if [ -f "runs/$job/gate.junit.xml" ]; then cp "runs/$job/gate.junit.xml" runs/; fi
exit "$status"

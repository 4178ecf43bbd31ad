#!/usr/bin/env bash
# Install as a new user would, in an empty home, from this machine's package index: `make test-install`.
set -Eeuo pipefail
trap 'echo "This failed: $BASH_COMMAND" >&2' ERR

checkout=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
export HOME=$work/home
mkdir "$HOME"
git clone --quiet "$checkout" "$work/clone"
mapfile -t lines < <(sed -n '/^```sh/,/^```$/{/^[^`]/p;/^```$/q}' "$work/clone/README.md")

# Run the README's commands after its first, each twice, on made-up pictures in the current folder.
main_job() {
  PYTHONPATH=$work/clone/tests python -c '
from pathlib import Path
from helpers.samples import write_pictures
write_pictures(Path("trusted"), range(100))
write_pictures(Path("new"), range(100, 160))
write_pictures(Path("new"), range(900, 920), novel=True)'
  for line in "${lines[@]:1}"; do
    eval "$line" && eval "$line" || exit
  done
  test -s audit/report.html
  test "$(find clean -name 'plain-*' | wc -l)" -ge 50
  test "$(find clean -name 'novel-*' | wc -l)" -le 5
}

# Install the package in an environment of its own, and run the main job outside the clone.
elsewhere() (
  mkdir "$work/$1" && cd "$work/$1"
  python3 -m venv env && . env/bin/activate
  SECONDS=0
  pip install --quiet --constraint "$work/clone/constraints.txt" "$2"
  echo "From a $1: $(du -sm env | cut -f1) MB, in $SECONDS seconds."
  main_job >/dev/null
  rm -rf env
)

elsewhere git-url "git+file://$work/clone"
python3 -m pip wheel --quiet --no-deps --wheel-dir "$work/wheels" "$work/clone"
elsewhere wheel "$(echo "$work"/wheels/*.whl)"

cd "$work/clone"
(eval "${lines[0]}" && eval "${lines[0]}" || exit; main_job)
make demo && make demo || exit
make test
echo "Every way to install works."

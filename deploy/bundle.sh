#!/usr/bin/env bash
# Make a folder from which install.sh needs no network:  deploy/bundle.sh OUT [PACK-FOLDER]
# Run it on a connected machine like the device: the same processor, Python and JetPack.
set -euo pipefail
[ $# = 1 ] || [ $# = 2 ] || { echo "usage: bundle.sh OUT [PACK-FOLDER]" >&2; exit 2; }
here=$(cd "$(dirname "$0")" && pwd)
out=$1
mkdir "$out"

extra=
if [ -f /etc/nv_tegra_release ]; then extra='[gpu]'; fi
tools=$(mktemp -d)
trap 'rm -rf "$tools"' EXIT
"$("$here/python.sh")" -m venv "$tools"
"$tools/bin/python" -c 'import sys; print("python%d.%d" % sys.version_info[:2])' >"$out/PYTHON"
PATH=/usr/local/cuda/bin:$PATH "$tools/bin/pip" wheel --quiet --wheel-dir "$out/wheels" pip "$here/..$extra"

cp "$here"/{install.sh,eyedge-clinic.service,99-eyedge-usb.rules} "$out"
if [ $# = 2 ]; then
  [ -f "$2/manifest.json" ] || { echo "$2: is not a pack folder" >&2; exit 2; }
  cp -RL "$2" "$out/pack"
fi
# So that a report can print a name in any script.
shopt -s nullglob
fonts=(/usr/share/fonts/*/noto/NotoSans*-Regular.tt?)
if [ ${#fonts[@]} != 0 ]; then install -D -m 644 -t "$out/fonts" "${fonts[@]}"; fi

sums=$(cd "$out" && find . -type f -exec sha256sum {} +)
echo "$sums" >"$out/SHA256SUMS"
echo "Copy $out to the device, and run: sudo bash install.sh"

#!/usr/bin/env bash
# Install or upgrade eyedge and start its clinic, on JetPack 6 or 7 or another Debian or Ubuntu.
#
#   sudo deploy/install.sh       from a checkout, with a network
#   sudo BUNDLE/install.sh       from what bundle.sh made, with none
#   install.sh --only FOLDER     just the program, into FOLDER: no root, no user and no service
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
home=/opt/eyedge
service=yes
case "$#:${1:-}" in
  0:) [ "$(id -u)" = 0 ] || { echo "Run this with sudo." >&2; exit 2; } ;;
  2:--only) home=$2 service= ;;
  *) echo "usage: install.sh [--only FOLDER]" >&2; exit 2 ;;
esac

extra='' venv=()
if [ -f /etc/nv_tegra_release ]; then
  # JetPack 6.1 is Jetson Linux 36.4. TensorRT and OpenCV come from JetPack, never from pip.
  release=$(sed -nE 's/^# R([0-9]+).*REVISION: ([0-9]+).*/\1.\2/p' /etc/nv_tegra_release)
  dpkg --compare-versions "$release" ge 36.4 || { echo "This needs JetPack 6.1 or later." >&2; exit 1; }
  extra='[gpu]' venv=(--system-site-packages)
fi
export PATH=/usr/local/cuda/bin:$PATH

if [ -d "$here/wheels" ]; then
  (cd "$here" && sha256sum --quiet --check SHA256SUMS)
  python=$(<"$here/PYTHON")
  "$python" -c '' || { echo "This bundle was made for $python. Make it with this device's." >&2; exit 1; }
elif [ "$service" ]; then
  apt-get update -qq
  apt-get install -qq python3-venv python3-dev fontconfig fonts-noto-core fonts-noto-cjk ${extra:+nvidia-jetpack}
fi
if [ "$service" ] && systemctl is-active --quiet eyedge-clinic; then systemctl stop eyedge-clinic; fi

if [ -d "$here/wheels" ]; then
  # A device that has never seen a network may lack python3-venv, so pip runs from its own wheel.
  "$python" -m venv --without-pip "${venv[@]}" "$home"
  pip=("$here"/wheels/pip-*.whl)
  wheel=("$here"/wheels/eyedge-*.whl)
  offline=("$home/bin/python" "${pip[0]}/pip" install --quiet --no-index --find-links "$here/wheels")
  "${offline[@]}" "${wheel[0]}$extra"
  "${offline[@]}" --force-reinstall --no-deps "${wheel[0]}"
else
  "$("$here/python.sh")" -m venv "${venv[@]}" "$home"
  "$home/bin/pip" install --quiet "$here/..$extra"
fi
[ "$service" ] || exit 0

id eyedge >/dev/null 2>&1 || useradd --system --home-dir /var/lib/eyedge --shell /usr/sbin/nologin eyedge
for group in video render; do
  if getent group "$group" >/dev/null; then usermod --append --groups "$group" eyedge; fi
done
install -d -o eyedge -g eyedge -m 700 /var/lib/eyedge /var/cache/eyedge
install -d /etc/eyedge /media/eyedge
[ -f /etc/eyedge/clinic.env ] || cat >/etc/eyedge/clinic.env <<'END'
# Options of `eyedge clinic`, such as --camera /dev/v4l/by-id/... or --watch /media/eyedge/UUID/DCIM
OPTIONS=
END
install -m 644 "$here/eyedge-clinic.service" /etc/systemd/system/
install -D -m 644 -t /etc/udev/rules.d "$here/99-eyedge-usb.rules"
if [ -d "$here/fonts" ]; then
  install -D -m 644 -t /usr/local/share/fonts/eyedge "$here"/fonts/*
fi

cd /
as_clinic=(runuser -u eyedge -- env EYEDGE_CACHE=/var/cache/eyedge "$home/bin/eyedge")
"${as_clinic[@]}" build | tail -n 1
# An upgrade keeps the pack that the clinic has chosen.
if [ -d "$here/pack" ] && [ ! -d /var/lib/eyedge/clinic ]; then
  install -D -m 644 -t "$home/pack" "$here"/pack/*
  "${as_clinic[@]}" clinic --data /var/lib/eyedge/clinic --install-pack "$home/pack"
fi
systemctl daemon-reload
systemctl enable --now eyedge-clinic
echo "The clinic is at http://127.0.0.1:8420/. Name its camera in /etc/eyedge/clinic.env."

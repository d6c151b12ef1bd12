#!/usr/bin/env bash
# Unpacks the C++ libraries that scripts/gpu-check.sh and pip need into build-gpu-deps/, for a machine with no network.
set -euo pipefail
cd "$(dirname "$0")/.."

if ! command -v apt-get >/dev/null; then
  echo "This takes Debian's or Ubuntu's packages, and there is no apt-get here. Install Highway, nlohmann/json," \
    "zlib, libpng and GoogleTest with the prefix $PWD/build-gpu-deps/usr instead." >&2
  exit 1
fi
[ "$(id -u)" != 0 ] || apt-get update -qq

downloads=$(mktemp -d)
[ "$(id -u)" != 0 ] || chown _apt "$downloads"  # the user that apt downloads as
trap 'rm -rf "$downloads"' EXIT
libraries=$(apt-cache depends libhwy-dev zlib1g-dev libpng-dev | awk '/Depends: (libhwy|zlib1g$|libpng16)/ { print $2 }')
(cd "$downloads" && apt-get download -qq $libraries libhwy-dev nlohmann-json3-dev zlib1g-dev libpng-dev \
  libgtest-dev libgmock-dev)
rm -rf build-gpu-deps
for package in "$downloads"/*.deb; do dpkg-deb --extract "$package" build-gpu-deps; done
rm -rf build-gpu-deps/usr/share/doc
# Some links are absolute, and would point into the other machine's system.
find build-gpu-deps -type l -lname '/*' | while read -r link; do ln -sfr "build-gpu-deps$(readlink "$link")" "$link"; done
echo "Take build-gpu-deps/ ($(du -sh build-gpu-deps | cut -f1)) along with the sources, and run: scripts/gpu-check.sh"

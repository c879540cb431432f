#!/usr/bin/env bash
# Installs what is missing, and builds a Debian package for the system's UCX.
# Usage: [BUILD_DIR=DIRECTORY] contrib/deb.sh
set -euo pipefail
# shellcheck source=contrib/common.sh
source "$(dirname "$0")/common.sh"

build=$(realpath -m "${BUILD_DIR:-$source_dir/build-deb}")
install_build_packages
install_packages build-essential debhelper
configure_build "$build"
make -s -C "$build" distdir
version=$(sed -n 's/^VERSION = //p' "$build/Makefile")

cd "$build/zipc-$version"
cp -R contrib/debian .
cat >debian/changelog <<END
zipc ($version) unstable; urgency=medium

  * zipc $version.

 -- $(sed -n 's/^Maintainer: //p' debian/control)  $(date -R)
END
dpkg-buildpackage --build=binary --no-sign
echo "Install it with: sudo apt install $build/zipc_${version}_$(dpkg --print-architecture).deb"

#!/bin/sh
# Installs, upgrades, rolls back or removes nbfilter on Debian. `deploy/install.sh --help` lists the options.
set -eu
[ -x /usr/bin/python3 ] || { echo "install.sh: this needs Python: apt-get install python3" >&2; exit 1; }
cd "$(dirname "$0")/.."
exec /usr/bin/python3 -B -E -s -m nbfilter.installer "$@"

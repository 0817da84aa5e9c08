#!/usr/bin/env bash
# Runs a Windows program under Wine, in a prefix of the project's own.
#
# Usage: scripts/wine.sh PROGRAM.exe [ARGUMENT...]
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd -P)

# Without Mono and Gecko, Wine tries to download nothing. The locale decides how it reads file names.
# Python comes with Microsoft's C and C++ runtimes, without which NumPy and ONNX Runtime crash under
# Wine 8. Its optional _wmi crashes anyway.
export WINEPREFIX=$(realpath -m "$root/.deps/wine")
export WINEDLLOVERRIDES="mscoree=;mshtml=;winedbg.exe=d;ucrtbase,msvcp140,vcruntime140,vcruntime140_1=n,b;_wmi.pyd=d"
export WINEDEBUG=${WINEDEBUG:--all} LC_ALL=C.UTF-8
# Wine's services would hold this command's output open, so they are started apart from it. They
# stay for a minute after the last program.
if [[ ! -e $WINEPREFIX/started || ! $(pgrep -x 'wineserver(64)?') ]]; then
  mkdir -p "$WINEPREFIX"
  flock --close "$WINEPREFIX" sh -c 'wineserver -p60; wine wineboot' </dev/null &>/dev/null
  touch "$WINEPREFIX/started"
fi
exec wine "$@"

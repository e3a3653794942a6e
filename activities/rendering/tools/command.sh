#!/bin/sh
# Each launcher is this file under its own name.
_name=${0##*/}
if command -v python3 >/dev/null; then
    exec python3 -I -B -c '
import importlib, os, sys
parent, package = os.path.split(sys.argv[1])
sys.path.append(parent)
importlib.import_module(package + ".launchers").main(sys.argv[2], sys.argv[3:])
' "$MUSTER_TOOLS" "$_name" "$@"
fi
if [ "$_name" = srun ] && [ "$MUSTER_HOSTS" = "localhost 1" ]; then
    case $1 in -*) ;; *) exec "$@" ;; esac
fi
echo "$_name: the image needs python3 to start tasks on the job's hosts" >&2
# The script may have no use for its other hosts.
[ "$_name" = muster-agent ] && while sleep 3600; do :; done
exit 127

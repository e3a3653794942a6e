# Runs "$@" in a process group of its own, and passes signals on to the programs in it.
members() {
    for file in /proc/[0-9]*/stat; do
        read -r line <"$file" || continue
        set -- ${line##*) }
        [ "$3" = "$group" ] && [ "$1" != Z ] && echo "${line%% *}"
    done 2>/dev/null
}
handles() {
    while read -r name mask; do
        case $name in SigBlk: | SigCgt:)
            [ $((0x${mask#????????} >> (signal - 1) & 1)) = 1 ] && return ;;
        esac
    done 2>/dev/null <"/proc/$1/status"
    return 1
}
warn() {
    # The signal would kill a process that has no handler, such as the shell around the program.
    [ "$shell_first" ] && handles "$group" && kill "-$signal" "$group" && return
    for pid in $(members); do handles "$pid" && kill "-$signal" "$pid"; done
}
stop() {
    trap '' TERM
    stopping=1
    kill -TERM "-$group" 2>/dev/null || kill -TERM "$group"
}
copy() {
    mkdir -p -- "$(dirname -- "$2")" && mkfifo "$scratch/$1" && true >>"$2" || return
    [ "$append" ] || true >"$2"
    (trap '' TERM; exec tee -a -- "$2" <"$scratch/$1" >&"$1") &
    copiers="$copiers $!"
}

signal=$1 shell_first=$2 warn_at=$3 directory=$4 out=$5 err=$6 append=$7
shift 7
stopping='' copiers='' timer='' scratch='' start=$PWD
if [ "$out$err$MUSTER_HOSTS" ]; then
    scratch=$(mktemp -d 2>/dev/null || mktemp -d /dev/shm/muster.XXXXXX)
fi
[ "$MUSTER_HOSTS" ] && . "$MUSTER_TOOLS/allocation.sh"
if [ "$directory" ]; then mkdir -p -- "$directory" && cd -- "$directory" || exit; fi
[ "$out" ] && ! copy 1 "$out" && echo "muster: cannot write $out" >&2 && out=
[ "$err" ] && [ "$err" != "$out" ] && ! copy 2 "$err" && echo "muster: cannot write $err" >&2 && err=

# A shell makes its background commands ignore these two.
env --default-signal=INT true 2>/dev/null && set -- env --default-signal=INT,QUIT -- "$@"
if command -v setsid >/dev/null; then set -- setsid "$@"; else set -m; fi
(
    [ "$out" ] && exec >"$scratch/1"
    [ "$err" ] && if [ "$err" = "$out" ]; then exec 2>&1; else exec 2>"$scratch/2"; fi
    exec "$@"
) &
group=$!
trap stop TERM
set +m
if [ "$signal" ]; then
    case $warn_at in +*) left=${warn_at#+} ;; *) left=$((warn_at - $(date +%s))) ;; esac
    # A program needs a moment to set its handler.
    (sleep $((left < 2 ? 2 : left)) && warn) >/dev/null 2>&1 &
    timer=$!
fi
while wait "$group" 2>/dev/null; code=$?; kill -0 "$group" 2>/dev/null; do :; done
# SIGTERM ends a script's shell at once, while its program may still be saving its work.
while [ "$stopping" ] && [ "$(members)" ]; do sleep 1; done
kill -KILL "-$group" $timer 2>/dev/null
if [ "$copiers" ]; then
    (sleep 5 && kill -KILL $copiers) >/dev/null 2>&1 &
    timer=$!
    wait $copiers
    kill -KILL "$timer" 2>/dev/null
fi
[ "$scratch" ] && rm -rf "$scratch"
exit "$code"

# Runs "$@" in a process group of its own, and passes signals on to the programs in it.
# Its variables begin with _, since it would overwrite any of the job's that had the same name.
members() {
    for _file in /proc/[0-9]*/stat; do
        read -r _line <"$_file" || continue
        set -- ${_line##*) }
        [ "$3" = "$_group" ] && [ "$1" != Z ] && echo "${_line%% *}"
    done 2>/dev/null
}
handles() {
    while read -r _name _mask; do
        case $_name in SigBlk: | SigCgt:)
            [ $((0x${_mask#????????} >> (_signal - 1) & 1)) = 1 ] && return ;;
        esac
    done 2>/dev/null <"/proc/$1/status"
    return 1
}
warn() {
    # The signal would kill a process that has no handler, such as the shell around the program.
    [ "$_shell_first" ] && handles "$_group" && kill "-$_signal" "$_group" && return
    for _pid in $(members); do handles "$_pid" && kill "-$_signal" "$_pid"; done
}
stop() {
    trap '' TERM
    _stopping=1
    kill -TERM "-$_group" 2>/dev/null || kill -TERM "$_group"
}
copy() {
    mkdir -p -- "$(dirname -- "$2")" && mkfifo "$_scratch/$1" && true >>"$2" || return
    [ "$_append" ] || true >"$2"
    (trap '' TERM; exec tee -a -- "$2" <"$_scratch/$1" >&"$1") &
    _copiers="$_copiers $!"
}

_signal=$1 _shell_first=$2 _warn_at=$3 _directory=$4 _out=$5 _err=$6 _append=$7
shift 7
_stopping='' _copiers='' _timer='' _scratch='' _start=$PWD
if [ "$_out$_err$MUSTER_HOSTS" ]; then
    _scratch=$(mktemp -d 2>/dev/null || mktemp -d /dev/shm/muster.XXXXXX)
fi
[ "$MUSTER_HOSTS" ] && . "$MUSTER_TOOLS/allocation.sh"
if [ "$_directory" ]; then mkdir -p -- "$_directory" && cd -- "$_directory" || exit; fi
[ "$_out" ] && ! copy 1 "$_out" && echo "muster: cannot write $_out" >&2 && _out=
[ "$_err" ] && [ "$_err" != "$_out" ] && ! copy 2 "$_err" && echo "muster: cannot write $_err" >&2 && _err=

# A shell makes its background commands ignore these two.
env --default-signal=INT true 2>/dev/null && set -- env --default-signal=INT,QUIT -- "$@"
if command -v setsid >/dev/null; then set -- setsid "$@"; else set -m; fi
(
    [ "$_out" ] && exec >"$_scratch/1"
    [ "$_err" ] && if [ "$_err" = "$_out" ]; then exec 2>&1; else exec 2>"$_scratch/2"; fi
    exec "$@"
) &
_group=$!
trap stop TERM
set +m
if [ "$_signal" ]; then
    case $_warn_at in +*) _left=${_warn_at#+} ;; *) _left=$((_warn_at - $(date +%s))) ;; esac
    # A program needs a moment to set its handler.
    (sleep $((_left < 2 ? 2 : _left)) && warn) >/dev/null 2>&1 &
    _timer=$!
fi
while wait "$_group" 2>/dev/null; _code=$?; kill -0 "$_group" 2>/dev/null; do :; done
# SIGTERM ends a script's shell at once, while its program may still be saving its work.
while [ "$_stopping" ] && [ "$(members)" ]; do sleep 1; done
kill -KILL "-$_group" $_timer 2>/dev/null
if [ "$_copiers" ]; then
    (sleep 5 && kill -KILL $_copiers) >/dev/null 2>&1 &
    _timer=$!
    wait $_copiers
    kill -KILL "$_timer" 2>/dev/null
fi
[ "$_scratch" ] && rm -rf "$_scratch"
exit "$_code"

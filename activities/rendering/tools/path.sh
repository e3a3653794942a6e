# Bash reads this as BASH_ENV, after a login profile that may have reset PATH.
case :$PATH: in *:"$MUSTER_TOOLS":*) ;; *) PATH=$MUSTER_TOOLS:$PATH ;; esac

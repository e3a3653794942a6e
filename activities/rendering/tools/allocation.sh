# The supervisor reads this on a job's first host. MUSTER_HOSTS is `host slots host slots ...`.
list_slots() {
    while [ $# -gt 0 ]; do
        _slot=0
        while [ $((_slot += 1)) -le "$2" ]; do echo "$1"; done
        shift 2
    done
}
_hostfile=$_scratch/hosts _rsh=$MUSTER_TOOLS/muster-rsh
list_slots $MUSTER_HOSTS >"$_hostfile"
export MUSTER_SCRATCH="$_scratch" PATH="$MUSTER_TOOLS:$PATH"
export USER="${USER:-$(id -un 2>/dev/null)}"
export BASH_ENV="${BASH_ENV:-$MUSTER_TOOLS/path.sh}"
if [ "$LSB_JOBID" ]; then
    export LSB_DJOB_HOSTFILE="$_hostfile" LSB_DJOB_RANKFILE="$_hostfile" LS_SUBCWD="$_start"
else
    export SLURM_SUBMIT_DIR="$_start" SLURM_RESTART_COUNT=$((MUSTER_ATTEMPT - 1))
    [ "$SLURM_RESTART_COUNT" = 0 ] && unset SLURM_RESTART_COUNT
fi

# Open MPI 4 and 5, MPICH and Intel MPI would take the job's variables for a real LSF or Slurm.
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
export OMPI_MCA_ras=^slurm,lsf OMPI_MCA_plm=^slurm,lsf OMPI_MCA_plm_rsh_agent="$_rsh"
export OMPI_MCA_orte_default_hostfile="$_hostfile" OMPI_MCA_orte_keep_fqdn_hostnames=true
export PRTE_MCA_ras=^slurm,lsf PRTE_MCA_plm=^slurm,lsf PRTE_MCA_plm_ssh_agent="$_rsh"
export PRTE_MCA_prte_default_hostfile="$_hostfile" PRTE_MCA_prte_keep_fqdn_hostnames=true
export HYDRA_RMK=user HYDRA_LAUNCHER=rsh HYDRA_LAUNCHER_EXEC="$_rsh" HYDRA_HOST_FILE="$_hostfile"
export I_MPI_HYDRA_BOOTSTRAP=rsh I_MPI_HYDRA_BOOTSTRAP_EXEC="$_rsh" I_MPI_HYDRA_HOST_FILE="$_hostfile"
# A pod has a share of its node's time and no cores of its own, so jobs would all bind to core 0.
export OMPI_MCA_hwloc_base_binding_policy=none PRTE_MCA_hwloc_default_binding_policy=none

if [ "$MUSTER_AGENT_KEY" ]; then "$MUSTER_TOOLS/muster-agent" & fi

"""Programs that are mounted in the pods of LSF and Slurm jobs. They need only Python 3.7."""

"""What `bsub` and `sbatch` share: script files, hosts, and job numbers."""

"""LSF's spelling of jobs. `muster.lsf.submission` reads a `bsub` command line into native jobs."""

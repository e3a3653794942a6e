"""LSF's value syntax, which `bsub`, annotations and profiles share."""

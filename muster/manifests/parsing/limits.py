"""The bounds on input, in one place."""

MAX_INPUT_BYTES = 64 * 2**20
MAX_DEPTH = 64
MAX_ALIAS_BYTES = 16 * 2**20
"""What YAML aliases may add to one input, counting VALUE_BYTES for each value."""
VALUE_BYTES = 16

MAX_JOB_BYTES = 512 * 2**10
MAX_WARNINGS = 100
MAX_MARKS = 1000
"""Labels, or annotations, on one job or template."""
MAX_TASKS = 256
MAX_PODS = 10_000
MAX_ELEMENTS = 100_000
DEFAULT_MAX_PARALLEL = 256

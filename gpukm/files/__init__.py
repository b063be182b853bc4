"""Reads files of any size as rows of numbers, for `gpukm.read` and for the command line."""

import os
import sys

if sys.platform == "linux":
    import resource

    # Arrow's own allocator reserves 1 GiB at once. That is free, except under `ulimit -d` or `ulimit -v`,
    # where it can leave nothing for the fit. Arrow reads this choice when scikit-learn first imports pandas.
    if {resource.getrlimit(cap)[0] for cap in (resource.RLIMIT_DATA, resource.RLIMIT_AS)} != {
        resource.RLIM_INFINITY
    }:
        os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")

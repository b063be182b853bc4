"""`python -m gpukm` is the `gpukm` command."""

from gpukm.cli import main

raise SystemExit(main())

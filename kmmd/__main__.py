"""`python -m kmmd`."""

from kmmd.cli import main

raise SystemExit(main())

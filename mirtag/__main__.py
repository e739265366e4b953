"""Entry point of `python -m mirtag`."""

from mirtag.cli import main

raise SystemExit(main())

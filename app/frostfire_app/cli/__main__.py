import sys

from frostfire_app.cli import main

sys.exit(main())

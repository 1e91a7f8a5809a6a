import sys

from critlab.cli.main import main

sys.exit(main())

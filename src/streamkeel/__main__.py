import sys

from streamkeel.cli import main

sys.exit(main())

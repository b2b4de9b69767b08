import sys

from rvopt.cli import main

sys.exit(main())

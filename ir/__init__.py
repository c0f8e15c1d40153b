"""The intermediate representations that every stage shares."""

import time

# No part of the compiler is loaded before this, so an older source file is the one that runs.
IMPORTED_AT = time.time_ns()

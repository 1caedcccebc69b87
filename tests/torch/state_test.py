"""tessera.torch on four ranks, in one launch. The cases are in the modules that this imports."""

import sys

import ranks  # which skips the test, unless the others can be imported

# isort: split
from cost_cases import *  # noqa: F403
from dcp_cases import *  # noqa: F403
from loop_cases import *  # noqa: F403
from placement_cases import *  # noqa: F403
from value_cases import *  # noqa: F403

if __name__ == "__main__":
    ranks.main(sys.modules[__name__])

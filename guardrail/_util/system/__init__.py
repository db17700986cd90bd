"""All that differs between operating systems. `posix` and `windows` define the same names; `posix` documents them.

The hook's client imports this before every tool call, so each function imports what it needs.
"""

import sys

if sys.platform == "win32":
    from guardrail._util.system.windows import *  # noqa: F403
else:
    from guardrail._util.system.posix import *  # noqa: F403

IS_WINDOWS = sys.platform == "win32"

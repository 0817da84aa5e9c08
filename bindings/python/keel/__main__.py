"""The `keel` command."""

import os
import signal
import subprocess
import sys
from pathlib import Path


def main() -> None:
    package = Path(__file__).parent
    if sys.platform == "win32":
        # There `exec` ends this process at once, and the shell goes on with no exit status.
        # Ctrl-C reaches the child too, which decides how to end.
        signal.signal(signal.SIGINT, lambda *_: None)
        sys.exit(subprocess.call([package / "keel.exe", *sys.argv[1:]]))
    os.execv(package / "bin/keel", ["keel", *sys.argv[1:]])


if __name__ == "__main__":
    main()

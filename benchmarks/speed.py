"""Every table of docs/performance.md, in one run: python -m benchmarks.speed MODEL_FOLDER..."""

import subprocess
import sys

if __name__ == "__main__":
    for module, arguments in (("serving", sys.argv[1:]), ("width", []), ("training_step", [])):
        subprocess.run([sys.executable, "-m", f"benchmarks.{module}", *arguments], check=True)

"""Run every benchmark, or those named, each in its own process: `make bench ARGS="peers"`."""

import argparse
import os
import platform
import subprocess
import sys
import time
from pathlib import Path

from _timing import ONE_THREAD


def main() -> int:
    script_path = Path(__file__).resolve()
    scripts = {
        path.stem: path
        for path in sorted(script_path.parent.glob("[!_]*.py"))
        if path != script_path
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(scripts))
    names = parser.parse_args().names or list(scripts)
    for name in set(names) - set(scripts):
        parser.error(f"no benchmark '{name}'; there are {', '.join(scripts)}")
    print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}")
    failed = []
    for name in names:
        print(f"\n## {name}\n", flush=True)
        start_s = time.perf_counter()
        if subprocess.call([sys.executable, scripts[name]], env=ONE_THREAD | os.environ):
            failed.append(name)
        print(f"\n{name} took {time.perf_counter() - start_s:.0f} s")
    if failed:
        print(f"failed: {', '.join(failed)}", file=sys.stderr)
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())

"""Lets other users read this Python, its libraries and the folders given as arguments, without changing permissions.

They may lie below a folder that only its owner may enter, such as /root. That folder is covered by an empty one, and
what is needed is mounted back into it, so the rest stays hidden. with_slurm.sh runs this in its own mount namespace.
"""

import os
import stat
import subprocess
import sys
from pathlib import Path


def is_closed(folder):
    return not folder.stat().st_mode & stat.S_IXOTH


def cover(closed, needed):
    """Mount an empty folder on `closed`, which then holds the paths `needed` and nothing else."""
    # A path that is open can still be named, as /proc/self/fd/N, once it is covered.
    descriptors = {path: os.open(path, os.O_PATH) for path in needed}
    subprocess.run(["mount", "--types", "tmpfs", "--options", "mode=755", "tmpfs", closed], check=True)
    for path, descriptor in descriptors.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.mkdir() if stat.S_ISDIR(os.fstat(descriptor).st_mode) else path.touch()
        source = f"/proc/self/fd/{descriptor}"
        subprocess.run(["mount", "--no-canonicalize", "--rbind", source, path], check=True, pass_fds=[descriptor])


def reveal(wanted):
    outermost = [path for path in wanted if wanted.isdisjoint(path.parents)]
    for path in outermost:
        for folder in reversed(path.parents):
            if is_closed(folder):
                cover(folder, [each for each in outermost if each.is_relative_to(folder)])
        if is_closed(path):
            cover(path, [each for each in path.iterdir() if each.exists()])


if __name__ == "__main__":
    if not os.environ.get("DATAKILN_IN_NAMESPACE"):
        sys.exit("This would change the mounts of the whole machine. Run it through with_slurm.sh.")
    os.umask(0o022)
    paths = map(Path, [*sys.argv[1:], sys.prefix, sys.base_prefix, *sys.path])
    reveal({path.resolve() for path in paths if path.is_dir()})

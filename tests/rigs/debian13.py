"""A Debian 13 root in the cache, for programs whose version on this machine is too old to compare with."""

import shlex

from tests.rigs.machine import cached_directory, need_program, need_root, output_of


def root_with(*packages):
    """The first call takes a few minutes, and downloads from Debian's default mirror."""
    need_root("Making a Debian 13 root")

    def bootstrap(folder):
        debootstrap = need_program("debootstrap", "debootstrap")
        output_of(debootstrap, "--variant=minbase", f"--include={','.join(packages)}", "trixie", folder / "root")

    return cached_directory(f"debian13-{packages[0]}", bootstrap) / "root"


def inside(root, command, shared_folders):
    """Wrap a command to run in the root, where it sees the shared folders at their usual paths."""
    steps = [["mount", "-t", "tmpfs", "tmpfs", f"{root}/tmp"]]
    for folder in ("/dev", "/proc", "/sys", *map(str, shared_folders)):
        steps += [["mkdir", "-p", f"{root}{folder}"], ["mount", "--rbind", folder, f"{root}{folder}"]]
    steps.append(["exec", "/usr/sbin/chroot", str(root), *map(str, command)])
    return ["unshare", "--mount", "sh", "-c", " && ".join(map(shlex.join, steps))]


def user_id(root, name):
    accounts = (line.split(":") for line in (root / "etc/passwd").read_text().splitlines())
    return next(int(account[2]) for account in accounts if account[0] == name)

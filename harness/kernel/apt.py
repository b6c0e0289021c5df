# SPDX-License-Identifier: GPL-2.0
"""Downloads from the mirror that apt already uses, leaving the system's apt state alone."""

import re
from collections.abc import Sequence
from pathlib import Path

from ..host import Error, distributions, run

KEYRINGS = Path("/usr/share/keyrings")


def sources() -> list[list[str]]:
    """Return the URI, suite and component of each of apt's sources."""
    if "debian" not in distributions():
        raise Error("this is not a Debian or Ubuntu machine")
    form = "$(REPO_URI) $(RELEASE) $(COMPONENT)"
    # Without release information this also works before the first apt-get update.
    listed = run("apt-get", "indextargets", "--no-release-info", "--format", form)
    return [line.split() for line in listed.splitlines()]


def security_archive() -> str:
    listed = [uri for uri, suite, *_ in sources() if suite == f"{archive()[1]}-security"]
    return listed[0] if listed else archive()[0].rstrip("/") + "-security"


def archive() -> tuple[str, str]:
    """Return the URI and release of the distribution's own archive."""
    origin, rows = "ubuntu" if "ubuntu" in distributions() else "debian", sources()
    found = [(r[0], r[1]) for r in rows if r[2:] == ["main"] and r[1].isalpha()]
    if not found:
        raise Error("apt's sources name no distribution archive")
    # Third parties also publish a "main"; only the distribution has -updates beside it.
    updated = {(r[0], r[1].removesuffix("-updates")) for r in rows if r[1].endswith("-updates")}
    return max(found, key=lambda f: (f in updated, f[0].rstrip("/").endswith(origin)))


def keyrings() -> str:
    """Return the distribution's own keys. Third parties name theirs alike, in the same folder."""
    names = distributions() - ({"debian"} if "ubuntu" in distributions() else set())
    paths = [KEYRINGS / f"{name}-archive-keyring.gpg" for name in sorted(names)]
    if not (found := [str(path) for path in paths if path.exists()]):
        raise Error(f"cannot check apt's index without {' or '.join(map(str, paths))}")
    return ",".join(found)


class Apt:
    """Signed indexes in a private state folder, which also receives the downloads."""

    def __init__(
        self, state: Path, kind: str, suites: Sequence[str] = (), arch: str = "arm64"
    ) -> None:
        uri, own_release = archive()
        signed = f"[signed-by={keyrings()}]"
        self.state = state
        (state / "lists/partial").mkdir(parents=True, exist_ok=True)
        (state / "status").touch()
        (state / "archives/partial").mkdir(parents=True, exist_ok=True)
        uris = {s: security_archive() if "security" in s else uri for s in suites or [own_release]}
        lines = (f"{kind} {signed} {where} {suite} main\n" for suite, where in uris.items())
        (state / "sources.list").write_text("".join(lines))
        # A file, because only a file can clear the system's update hooks.
        (state / "apt.conf").write_text(
            f'Dir::Etc::SourceList "{state}/sources.list"; Dir::Etc::SourceParts "/dev/null";\n'
            f'Dir::State::Lists "{state}/lists"; Dir::State::Status "{state}/status";\n'
            f'Dir::Cache "{state}"; APT::Architecture "{arch}"; Acquire::Languages "none";\n'
            "#clear APT::Architectures;\n#clear APT::Update;\n"
        )
        self.call("apt-get", "update", "--error-on=any")

    def call(self, tool: str, *args: str) -> str:
        return run(tool, "-c", self.state / "apt.conf", *args, cwd=self.state)

    def versions(self, package: str) -> list[str]:
        return re.findall(r"\|\s*(\S+) \|", self.call("apt-cache", "madison", package))

    def upstream_tarball(self, package: str) -> Path:
        """Download a source package's tarball, which apt checks against the signed index."""
        for old in self.state.glob("*.tar.*"):
            old.unlink()
        self.call("apt-get", "source", "--download-only", "--tar-only", "--only-source", package)
        for path in self.state.glob("*.orig.tar.*"):
            if path.suffix != ".asc":
                return path
        raise Error(f"{package} has no upstream tarball")

    def unpack(self, package: str) -> Path:
        self.call("apt-get", "download", package)
        run("dpkg-deb", "-x", next(self.state.glob(f"{package}_*.deb")), self.state / package)
        return self.state / package

    def unpack_with_dependencies(self, package: str) -> Path:
        self.call("apt-get", "install", "-y", "--download-only", "--no-install-recommends", package)
        for deb in (self.state / "archives").glob("*.deb"):
            run("dpkg-deb", "-x", deb, self.state / package)
        return self.state / package

# SPDX-License-Identifier: GPL-2.0
"""The kernel.org path, against a server on loopback, and the keys that apt is given."""

import contextlib
import hashlib
import http.server
import io
import os
import re
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

from harness import host
from harness.host import Error
from harness.kernel import apt, busybox, download
from harness.kernel.build import Kernel
from harness.series import stable

from ..helpers.trees import Sandboxed

FILES = {
    f"linux-{v}.tar.xz": v.encode() * 999
    for v in ("7.3", "7.3.4", "7.3.9", "7.3.10", "7.30.1", "7.4")
}
SUMS = "".join(f"{hashlib.sha256(data).hexdigest()}  {name}\n" for name, data in FILES.items())


class Download(Sandboxed):
    def setUp(self):
        super().setUp()
        served = self.served = {**FILES, "sha256sums.asc": SUMS.encode()}

        class Handler(http.server.BaseHTTPRequestHandler):
            def do_GET(self):
                name = self.path.removeprefix("/v7.x/")
                if name not in served:
                    return self.send_error(404)
                self.send_response(200)
                self.send_header("Content-Length", str(len(FILES.get(name, served[name]))))
                self.end_headers()
                self.wfile.write(served[name])

        server = http.server.HTTPServer(("127.0.0.1", 0), Handler)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        self.addCleanup(server.server_close)
        self.addCleanup(server.shutdown)
        self.change(mirror=f"http://127.0.0.1:{server.server_port}")
        os.environ["no_proxy"] = "127.0.0.1"

    def assert_gets(self, name):
        path = download.tarball(self.settings)
        self.assertEqual((path.name, path.read_bytes()), (name, FILES[name]))

    def test_takes_the_newest_of_its_base_and_keeps_it(self):
        self.assert_gets("linux-7.3.10.tar.xz")
        self.served.clear()
        self.assert_gets("linux-7.3.10.tar.xz")

    def test_passes_over_a_missing_and_a_corrupt_version(self):
        del self.served["linux-7.3.10.tar.xz"]
        self.served["linux-7.3.9.tar.xz"] = FILES["linux-7.3.9.tar.xz"][::-1]
        self.assert_gets("linux-7.3.4.tar.xz")
        self.assertIn("the newest release, 7.3.10, was not to be had", self.said.getvalue())

    def test_a_truncated_download_is_not_cached(self):
        self.served.update({name: data[:100] for name, data in FILES.items()})
        with self.assertRaisesRegex(Error, "cannot download Linux 7.3.y"):
            download.tarball(self.settings)
        self.assertEqual(list((self.tmp / "cache/downloads").iterdir()), [])
        self.served.update(FILES)
        self.assert_gets("linux-7.3.10.tar.xz")

    def test_orders_debian_versions(self):
        listed = ["7.3.4-1~bpo13+1", "7.3.10-2", "7.3~rc7-1~exp1", "7.2.12-1", "7.3.8-1~bpo13+1"]
        versions = [version for version, _ in download.newest_first("7.3", listed)]
        self.assertEqual(versions, ["7.3.10", "7.3.8", "7.3.4"])

    def test_passes_over_a_cached_release_that_is_too_old(self):
        names = ["linux-6.12.107.tar.xz", "6.12.122-1", "6.12.116-1"]
        found = [version for version, _ in download.newest_first("6.12", names)]
        self.assertEqual(found, ["6.12.122", "6.12.116"])

    def test_check_stable_fails_unless_both_ends_take_the_series(self):
        patch = (
            b"From: A <a@example.com>\nSubject: P\n\n---\n--- a/f\n+++ b/f\n@@ -1 +1 @@\n-a\n+b\n"
        )
        host.write_if_changed(self.tmp / "patches/7.3/1.patch", patch)
        host.write_if_changed(self.tmp / "patches/7.3/series", b"1.patch\n")
        self.change(patches=self.tmp / "patches", base_given=True)
        sums = ""
        for version, text in (("7.3.4", b"a\n"), ("7.3.20", b"changed\n")):
            for name in ("Makefile", "f"):
                host.write_if_changed(self.tmp / "linux" / name, text)
            host.run("tar", "-cJf", "packed", "linux", cwd=self.tmp)
            self.served[f"linux-{version}.tar.xz"] = (self.tmp / "packed").read_bytes()
            sums += f"{download.sha256(self.tmp / 'packed')}  linux-{version}.tar.xz\n"
        self.served["sha256sums.asc"] = sums.encode()
        with mock.patch.dict(FILES, clear=True), contextlib.redirect_stdout(io.StringIO()) as out:
            self.assertRaises(Error, stable.main, self.settings)
        self.assertRegex(out.getvalue(), r"7.3.4 +\| ok .*\n.*7.3.20 +\| FAIL: 1.patch does not")


class Busybox(Sandboxed):
    def test_guests_that_start_together_get_it_once(self):
        def slowly(_, work):
            time.sleep(0.2)
            (work / "busybox").write_text("whole")
            return work / "busybox"

        get = self.enter(mock.patch.object(busybox, "from_binary_package", side_effect=slowly))
        with ThreadPoolExecutor(2) as pool:
            found = pool.map(busybox.busybox, [Kernel(self.settings, "any", ())] * 2)
        self.assertEqual([path.read_text() for path in found], ["whole"] * 2)
        self.assertEqual(get.call_count, 1)


class Keys(Sandboxed):
    def trusted(self, distributions, *owners):
        """Return the keyrings of each suite, on a machine that has those of these owners."""
        for owner in owners:
            (self.tmp / f"{owner}-archive-keyring.gpg").touch()
        with mock.patch.multiple(
            apt,
            KEYRINGS=self.tmp,
            distributions=lambda: distributions,
            sources=lambda: [["file:/mirror", "stable", "main"]],
            run=mock.DEFAULT,
        ):
            apt.Apt(self.tmp / "apt", "deb", ["sid", "stable-security"])
        return re.findall(r"\[signed-by=(.*)\]", (self.tmp / "apt/sources.list").read_text())

    def test_only_the_distributions_own_are_trusted(self):
        for names, own in (
            ({"debian"}, "debian"),
            ({"ubuntu", "debian"}, "ubuntu"),
            ({"linuxmint", "ubuntu", "debian"}, "ubuntu"),
        ):
            found = self.trusted(names, "debian", "ubuntu", "vendor")
            self.assertEqual(found, [f"{self.tmp}/{own}-archive-keyring.gpg"] * 2)

    def test_no_other_stands_in_for_them(self):
        with self.assertRaisesRegex(Error, "without .*/debian-archive-keyring.gpg"):
            self.trusted({"debian"}, "vendor")

"""Runs sushy-tools, OpenStack's Redfish emulator, over TLS in front of libvirt."""

import base64
import http.client
import json
import re
import ssl
from contextlib import closing

from harness import install
from harness.api import Json
from harness.certificates import loopback_identity
from harness.checks import expect_equal
from harness.context import Context
from harness.hosts import BMC_PASSWORD, BMC_USERNAME
from harness.libvirt import OVMF_CODE, OVMF_VARS, SEABIOS, Guest, Libvirt
from harness.ports import free_port
from harness.processes import output_of


class Sushy:
    """One BMC address, with a system for each of libvirt's guests."""

    def __init__(self, context: Context, libvirt: Libvirt) -> None:
        install.debian("python3-libvirt", "apache2-utils")
        tools = install.pypi("sushy-tools", "sushy-tools==2.2.0", system_packages=True)
        folder = context.subfolder("sushy")
        identity = loopback_identity(folder)
        self.ca_file = identity.ca
        self.port = free_port()
        logins = folder / "htpasswd"
        output_of(["htpasswd", "-cbB", "-C4", logins, BMC_USERNAME, BMC_PASSWORD])
        settings = {
            "LISTEN_IP": "127.0.0.1",
            "LISTEN_PORT": self.port,
            "SSL_CERT": str(identity.certificate),
            "SSL_KEY": str(identity.key),
            "AUTH_FILE": str(logins),
            "STATE_DIR": str(folder / "state"),
            "LIBVIRT_URI": libvirt.uri,
            "BOOT_LOADER_MAP": {"UEFI": {"x86_64": OVMF_CODE}, "Legacy": {"x86_64": SEABIOS}},
            "SECURE_BOOT_DISABLED_NVRAM": OVMF_VARS,
        }
        config = folder / "sushy.conf"
        config.write_text("".join(f"SUSHY_EMULATOR_{k} = {v!r}\n" for k, v in settings.items()))
        # It downloads inserted images into TMPDIR.
        env = {"TMPDIR": str(context.subfolder("sushy/tmp")), "no_proxy": "127.0.0.1"}
        self.process = context.start("sushy", [tools / "sushy-emulator", "--config", config], env)
        self.process.wait_until_ready(lambda: self.get("/redfish/v1/Systems"))

    def address_of(self, guest: Guest) -> str:
        return f"redfish-virtualmedia://127.0.0.1:{self.port}/redfish/v1/Systems/{guest.uuid}"

    def cd_of(self, guest: Guest) -> Json:
        return self.get(f"/redfish/v1/Systems/{guest.uuid}/VirtualMedia/Cd")

    def refused_logins(self) -> int:
        """How many requests have been answered with 401, by its access log."""
        return len(re.findall(r'" 401 ', self.process.log.read_text(errors="replace")))

    def get(self, path: str) -> Json:
        login = base64.b64encode(f"{BMC_USERNAME}:{BMC_PASSWORD}".encode()).decode()
        trust = ssl.create_default_context(cafile=self.ca_file)
        connection = http.client.HTTPSConnection("127.0.0.1", self.port, context=trust, timeout=60)
        with closing(connection):
            connection.request("GET", path, headers={"Authorization": f"Basic {login}"})
            response = connection.getresponse()
            expect_equal(f"sushy-tools' answer to GET {path}", response.status, 200)
            document: Json = json.load(response)
            return document

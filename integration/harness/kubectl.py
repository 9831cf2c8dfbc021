"""Runs the real kubectl against one kubeconfig."""

import json
import subprocess
from pathlib import Path

from harness import install
from harness.api import Json
from harness.context import Context
from harness.processes import attempt, output_of


class Kubectl:
    def __init__(self, context: Context, kubeconfig: Path) -> None:
        self.binary = install.kubectl()
        # A home of its own keeps out the user's preferences and cached discovery documents.
        self.env = {"KUBECONFIG": str(kubeconfig), "HOME": str(context.subfolder("kubectl-home"))}

    def run(self, *arguments: str | Path, stdin: str = "") -> str:
        """Return the output of a command that has to succeed."""
        return output_of([self.binary, *arguments], stdin=stdin, env=self.env)

    def attempt(self, *arguments: str | Path, stdin: str = "") -> subprocess.CompletedProcess[str]:
        return attempt([self.binary, *arguments], stdin=stdin, env=self.env)

    def apply(self, *manifests: Json) -> str:
        return self.run("apply", "-f", "-", stdin="\n".join(map(json.dumps, manifests)))

    def get(self, kind: str, name: str) -> Json:
        document: Json = json.loads(self.run("get", kind, name, "-o", "json"))
        return document

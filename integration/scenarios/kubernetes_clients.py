"""kubectl and PyPI's client work unmodified, and answers equal a real kube-apiserver's.

Every host here is paused, has no BMC or is sent in a dry run, so the daemon contacts nothing.
"""

from pathlib import Path

from clients import comparison, kubectl_commands, logins, schemas
from harness import install
from harness.checks import passed
from harness.context import Context
from harness.daemon import Daemon
from harness.kubectl import Kubectl
from harness.kubernetes import Kubernetes
from harness.processes import output_of

SHORT_RANDOM_REQUESTS = 300
FULL_RANDOM_REQUESTS = 2000


def run(context: Context) -> None:
    crd_files = schemas.upstream_files()
    daemon = Daemon(context)
    kubectl = Kubectl(context, daemon.kubeconfig)
    kubectl_commands.check_all(context, kubectl)
    logins.check_all(context)

    python = install.pypi("kubernetes-python", "kubernetes==34.*") / "python"
    output_of([python, Path(comparison.__file__).with_name("python_client.py"), daemon.kubeconfig])
    passed("PyPI's client: typed and dynamic calls, paging, watches and errors")

    kubernetes = Kubernetes(context, *crd_files)
    with daemon.connect() as ours, kubernetes.connect() as theirs:
        schemas.check_equality(ours, theirs)
        schemas.check_printed_crds(kubernetes.kubectl, theirs)
        count = SHORT_RANDOM_REQUESTS if context.short else FULL_RANDOM_REQUESTS
        comparison.check_answers(ours, theirs, seed=context.seed, random_requests=count)
    daemon.stop()

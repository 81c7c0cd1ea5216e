"""Starts Kubernetes on one node, without a network plugin or cgroup controllers."""

import json
import os
import secrets
import subprocess
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tests.k8s.confinement import NODE_ADDRESS, require_confinement
from tests.k8s.images import WORKLOAD
from tests.support import EBPMU, wait_until
from tests.vm.tools import RigError, run_tool

NODE = "node-1"
ETCD = "http://127.0.0.1:2379"
RUNTIME_SOCKET = "/run/containerd/containerd.sock"

CONTAINERD_SETTINGS = f"""\
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]

[plugins."io.containerd.grpc.v1.cri"]
disable_apparmor = true
disable_cgroup = true
restrict_oom_score_adj = true
sandbox_image = "{WORKLOAD}"

[plugins."io.containerd.grpc.v1.cri".cni]
conf_dir = "/run/cni"
"""

KUBELET_SETTINGS = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
    "authorization": {"mode": "AlwaysAllow"},
    "cgroupsPerQOS": False,
    "containerRuntimeEndpoint": f"unix://{RUNTIME_SOCKET}",
    "enforceNodeAllocatable": [],
    "evictionHard": {},
    "failSwapOn": False,
    "makeIPTablesUtilChains": False,
    "oomScoreAdj": 0,
    "resolvConf": "",
    "volumePluginDir": "/var/lib/kubelet/volume-plugins",
}


@contextmanager
def running_cluster(folder, image_archives):
    require_confinement()
    with ExitStack() as stack:
        cluster = Cluster(folder, stack)
        cluster.start(image_archives)
        yield cluster


class Cluster:
    def __init__(self, folder, stack):
        self._folder, self._stack, self._daemons = folder, stack, {}
        self.kubeconfig = folder / "kubeconfig"
        self.command = ("kubectl", f"--kubeconfig={self.kubeconfig}")

    def kubectl(self, *arguments, **options):
        return run_tool(*self.command, *arguments, **options)

    def get(self, *arguments):
        return json.loads(self.kubectl("get", "--output=json", *arguments).stdout)

    def shell(self, script, folder):
        """Returns what a script prints for a user who has kubectl and ebpmu."""
        path = f"{Path(EBPMU).parent}:{os.environ['PATH']}"
        environment = os.environ | {"KUBECONFIG": str(self.kubeconfig), "PATH": path}
        return run_tool("sh", "-ec", script, cwd=folder, env=environment).stdout

    def wait_until(self, condition):
        """Gives up at once when a part of the cluster has died."""

        def checked():
            for name, process in self._daemons.items():
                if process.poll() is not None:
                    raise RigError(f"{name} exited with {process.returncode}:\n{self._log_tail(name)}")
            return condition()

        return wait_until(checked, self._describe)

    def start(self, image_archives):
        self._start("containerd", "--config", self._write("containerd.toml", CONTAINERD_SETTINGS))
        self._start_api_server()
        controller_options = (f"--kubeconfig={self.kubeconfig}", "--secure-port=0", "--leader-elect=false")
        self._start("kube-scheduler", *controller_options)
        self._start(
            "kube-controller-manager",
            *controller_options,
            "--controllers=daemonset,garbagecollector,namespace,serviceaccount",
        )
        for archive in image_archives:
            run_tool("ctr", f"--address={RUNTIME_SOCKET}", "--namespace=k8s.io", "images", "import", archive)
        self._start(
            "kubelet",
            f"--config={self._write('kubelet.json', json.dumps(KUBELET_SETTINGS))}",
            f"--kubeconfig={self.kubeconfig}",
            f"--hostname-override={NODE}",
            f"--node-ip={NODE_ADDRESS}",
        )
        self.wait_until(lambda: self._succeeds("get", "node", NODE))

    def _start_api_server(self):
        token, key = secrets.token_hex(), self._folder / "service-accounts.key"
        run_tool("openssl", "genrsa", "-out", key, 2048)
        self._write_kubeconfig(token)
        self._start(
            "etcd",
            f"--data-dir={self._folder}/etcd",
            f"--listen-client-urls={ETCD}",
            f"--advertise-client-urls={ETCD}",
        )
        self._start(
            "kube-apiserver",
            f"--etcd-servers={ETCD}",
            "--bind-address=127.0.0.1",
            f"--advertise-address={NODE_ADDRESS}",
            "--endpoint-reconciler-type=none",
            f"--cert-dir={self._folder}",
            f"--token-auth-file={self._write('tokens.csv', f'{token},admin,admin,system:masters')}",
            "--authorization-mode=RBAC",
            "--kubelet-preferred-address-types=InternalIP",
            "--service-account-issuer=tests",
            f"--service-account-key-file={key}",
            f"--service-account-signing-key-file={key}",
            "--service-cluster-ip-range=198.51.100.0/24",
        )
        self.wait_until(lambda: self._succeeds("get", "--raw=/readyz"))

    def _write_kubeconfig(self, token):
        server = {
            "server": "https://127.0.0.1:6443",
            "certificate-authority": f"{self._folder}/apiserver.crt",
        }
        settings = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "tests", "cluster": server}],
            "users": [{"name": "admin", "user": {"token": token}}],
            "contexts": [{"name": "tests", "context": {"cluster": "tests", "user": "admin"}}],
            "current-context": "tests",
        }
        self.kubeconfig.write_text(json.dumps(settings))

    def _start(self, name, *arguments):
        with open(self._folder / f"{name}.log", "w") as log:
            process = self._daemons[name] = subprocess.Popen([name, *arguments], stdout=log, stderr=log)
        self._stack.callback(process.wait)
        self._stack.callback(process.kill)

    def _write(self, name, text):
        (self._folder / name).write_text(text)
        return self._folder / name

    def _succeeds(self, *arguments):
        return self.kubectl(*arguments, check=False).returncode == 0

    def _log_tail(self, name):
        return "\n".join((self._folder / f"{name}.log").read_text().splitlines()[-15:])

    def _describe(self):
        pods = self.kubectl("describe", "pods", "--all-namespaces", check=False).stdout
        return "\n\n".join([*(f"{name}:\n{self._log_tail(name)}" for name in self._daemons), pods])

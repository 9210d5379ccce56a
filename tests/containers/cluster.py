"""A one-node Kubernetes cluster of real components, in a network namespace with no way out. It needs root."""

import contextlib
import json
import os
import shutil
import subprocess
from pathlib import Path

import psutil

from composer.build.images.archive import write_archive
from composer.build.images.bytecode import HOST_PYTHON
from composer.build.images.host_base import host_image
from composer.build.images.image import Image
from composer.build.images.platforms import host_architecture
from tests.composer.build.images.support import run
from tests.support import wait_until

PROGRAMS = "etcd kube-apiserver kube-controller-manager kube-scheduler kube-proxy kubelet kubectl containerd ctr ip"
CNI = Path("/usr/lib/cni")
_NODE = "10.88.0.1"
_PAUSE = "localhost/pause:1"
_KERNEL_SETTINGS = "vm/overcommit_memory vm/panic_on_oom kernel/panic kernel/panic_on_oops kernel/keys/root_max*"
# A kubelet sets these for the whole machine, so it gets a mount namespace in which they are copies.
_WITH_COPIED_SETTINGS = f"""
mount --make-rprivate /proc
cd /proc/sys
for setting in {_KERNEL_SETTINGS}; do
    copy=$0/setting-${{setting##*/}}
    cat "$setting" >"$copy"
    mount --bind "$copy" "$setting"
done
exec "$@"
"""
_CONTAINERD = """
version = 2
root = "{folder}/containerd"
state = "{folder}/run"
grpc.address = "{folder}/cri.sock"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{pause}"
restrict_oom_score_adj = true
netns_mounts_under_state_dir = true
cni = {{ bin_dir = "{cni}", conf_dir = "{folder}/cni" }}
"""


class Cluster:
    def __init__(self, folder):
        self.folder, self.namespace = folder, f"composer-{os.getpid()}"
        self.inside = ["nsenter", f"--net=/run/netns/{self.namespace}"]
        self.env = {"PATH": f"{folder}/bin:{os.environ['PATH']}", "KUBECONFIG": str(folder / "kubeconfig")}

    def kubectl(self, *arguments, **options):
        return run(self.folder / "bin/kubectl", *arguments, env=self.env, **options).stdout

    def ctr(self, *arguments):
        return run("ctr", f"--address={self.folder}/cri.sock", "--namespace=k8s.io", *arguments, check=False)

    def load(self, archive):
        done = self.ctr("images", "import", archive)
        assert not done.returncode, done.stderr

    def volume(self, claim):
        """The folder of a new local volume, which that claim will get."""
        (path := self.folder / "volumes" / claim).mkdir(parents=True)
        anywhere = {"matchExpressions": [{"key": "kubernetes.io/os", "operator": "Exists"}]}
        spec = {
            "capacity": {"storage": "10Gi"},
            "accessModes": ["ReadWriteOnce"],
            "local": {"path": str(path)},
            "claimRef": {"namespace": "default", "name": claim},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [anywhere]}},
        }
        volume = {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": claim}, "spec": spec}
        self.kubectl("apply", "-f", "-", input=json.dumps(volume))
        return path

    @contextlib.contextmanager
    def running(self):
        with contextlib.ExitStack() as stack:
            run("ip", "netns", "add", self.namespace)
            stack.callback(run, "ip", "netns", "delete", self.namespace)
            stack.callback(self._unmount)
            for step in (
                "link set lo up",
                "link add pods type bridge",
                f"address add {_NODE}/24 dev pods",
                "link set pods up",
            ):
                run(*self.inside, "ip", *step.split())
            run(*self.inside, "ip", "route", "add", "10.96.0.0/24", "dev", "pods")
            self._configure()
            self._start(stack, "containerd", f"--config={self.folder}/containerd.toml")
            stack.callback(self._remove_containers)
            self._start_kubernetes(stack)
            yield self

    def _start_kubernetes(self, stack):
        folder, config = self.folder, f"--kubeconfig={self.folder}/kubeconfig"
        self._start(stack, "etcd", f"--data-dir={folder}/etcd", "--unsafe-no-fsync")
        accounts = [f"--service-account-{it}-file={folder}/accounts.key" for it in ("key", "signing-key")]
        api = f"--etcd-servers=http://127.0.0.1:2379 --cert-dir={folder}/certs --token-auth-file={folder}/tokens"
        api += f" --service-account-issuer=test --service-cluster-ip-range=10.96.0.0/24 --advertise-address={_NODE}"
        self._start(stack, "kube-apiserver", *api.split(), *accounts, "--kubelet-preferred-address-types=InternalIP")
        wait_until(lambda: self.kubectl("get", "--raw=/readyz", check=False) == "ok", "the API server", 90)
        alone = (config, "--leader-elect=false", "--secure-port=0")
        self._start(stack, "kube-controller-manager", *alone)
        # A pod whose wake-up the scheduler misses would otherwise wait five minutes.
        self._start(stack, "kube-scheduler", *alone, "--pod-max-in-unschedulable-pods-duration=10s")
        base = host_image(HOST_PYTHON, host_architecture())
        pause = Image(
            base.architecture, {**base.settings, "Cmd": ["python3", "-c", "import signal; signal.pause()"]}, base.layers
        )
        write_archive(folder / "pause.tar", {_PAUSE: [pause]})
        self.load(folder / "pause.tar")
        node = f"--config={folder}/kubelet.json --root-dir={folder}/kubelet --cert-dir={folder}/certs --node-ip={_NODE}"
        # containerd must see the volumes that the kubelet mounts.
        (root := folder / "kubelet").mkdir()
        run("mount", "--bind", "--make-shared", root, root)
        apart = ("unshare", "--mount", "--propagation=unchanged", "sh", "-ec", _WITH_COPIED_SETTINGS, folder)
        self._start(stack, "kubelet", config, *node.split(), through=apart)
        conntrack = (
            f"--conntrack-{it}=0" for it in ("max-per-core", "tcp-timeout-established", "tcp-timeout-close-wait")
        )
        self._start(stack, "kube-proxy", config, "--masquerade-all", *conntrack)
        wait_until(lambda: " Ready " in self.kubectl("get", "nodes"), "the node", 90)
        wait_until(lambda: self.kubectl("get", "serviceaccounts", "-o", "name"), "the default account", 90)
        self.kubectl("label", "namespace", "default", "pod-security.kubernetes.io/enforce=restricted")

    def _configure(self):
        folder = self.folder
        ipam = {
            "type": "host-local",
            "subnet": "10.88.0.0/24",
            "dataDir": f"{folder}/ipam",
            "routes": [{"dst": "10.96.0.0/24"}],
        }
        bridge = {"type": "bridge", "bridge": "pods", "isGateway": True, "ipam": ipam}
        kubelet = {
            "apiVersion": "kubelet.config.k8s.io/v1beta1",
            "kind": "KubeletConfiguration",
            "containerRuntimeEndpoint": f"unix://{folder}/cri.sock",
            "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
            "authorization": {"mode": "AlwaysAllow"},
            "podLogsDir": f"{folder}/logs",
            "resolvConf": "",
            "enforceNodeAllocatable": [],
            "evictionHard": {"nodefs.available": "0%"},
            **dict.fromkeys(("cgroupsPerQOS", "failSwapOn", "failCgroupV1", "localStorageCapacityIsolation"), False),
        }
        kubeconfig = {
            "clusters": [
                {"name": "it", "cluster": {"server": "https://127.0.0.1:6443", "insecure-skip-tls-verify": True}}
            ],
            "users": [{"name": "it", "user": {"token": "test"}}],
            "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
            "current-context": "it",
        }
        kubectl = " ".join((*self.inside, shutil.which("kubectl")))
        files = {
            "cni/pods.conflist": json.dumps({"cniVersion": "0.4.0", "name": "pods", "plugins": [bridge]}),
            "containerd.toml": _CONTAINERD.format(folder=folder, pause=_PAUSE, cni=CNI),
            "kubelet.json": json.dumps(kubelet),
            "kubeconfig": json.dumps(kubeconfig),
            "tokens": "test,admin,1,system:masters\n",
            "accounts.key": run("openssl", "genrsa", "2048").stdout,
            "bin/kubectl": f'#!/bin/sh\nexec {kubectl} --cache-dir={folder}/kube "$@"\n',
        }
        for name, text in files.items():
            (folder / name).parent.mkdir(exist_ok=True)
            (folder / name).write_text(text)
        (folder / "bin/kubectl").chmod(0o755)

    def _start(self, stack, program, *arguments, through=()):
        log = stack.enter_context((self.folder / f"{program}.log").open("w"))
        command = [*self.inside, *through, program, *arguments]
        process = stack.enter_context(subprocess.Popen(command, stdout=log, stderr=log))
        stack.callback(process.kill)

    def _remove_containers(self):
        if tasks := self.ctr("tasks", "list", "--quiet").stdout.split():
            self.ctr("tasks", "delete", "--force", *tasks)
        # A shim outlives the containerd that started it.
        for shim in self.shims():
            with contextlib.suppress(psutil.NoSuchProcess):
                shim.kill()

    def shims(self):
        """The parents of this cluster's containers."""
        own = {"-address", f"{self.folder}/cri.sock"}
        return [process for process in psutil.process_iter(["cmdline"]) if own <= set(process.info["cmdline"] or ())]

    def _unmount(self):
        for line in reversed(Path("/proc/mounts").read_text().splitlines()):
            if (place := line.split()[1]).startswith(f"{self.folder}/"):
                run("umount", "--lazy", place, check=False)

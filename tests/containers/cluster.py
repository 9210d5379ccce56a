"""A Kubernetes cluster of real components, in network namespaces with no way out. It needs root.

The control plane's namespace has the bridge that joins the nodes, and also CoreDNS, a registry and any other server.
"""

import contextlib
import json
import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil

from composer.build.images.archive import write_archive
from composer.build.images.bytecode import HOST_PYTHON
from composer.build.images.host_base import host_image
from composer.build.images.image import Image
from composer.build.images.platforms import host_architecture
from tests.composer.build.images.support import run, serving_registry
from tests.support import wait_until

PROGRAMS = (
    "etcd kube-apiserver kube-controller-manager kube-scheduler kube-proxy kubelet kubectl coredns containerd ctr"
)
PROGRAMS += " ip ss iptables docker-registry weed"
CNI = Path("/usr/lib/cni")
CONTROL = "10.88.0.1"
_PAUSE = "localhost/pause:1"
_VOLUMES_A_NODE = 12
_KERNEL_SETTINGS = "vm/overcommit_memory vm/panic_on_oom kernel/panic kernel/panic_on_oops kernel/keys/root_max*"
# A kubelet sets these for the whole machine, and has two fixed folders. It gets a mount namespace with its own.
_APART = f"""
mount --make-private /
mount --make-rprivate /proc
mount -t tmpfs none /var/lib
mount -t tmpfs none /var/log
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
registry.mirrors."{registry}".endpoint = ["http://{control}:5000"]
"""
_COREDNS = ".:53 {{\n bind {control}\n kubernetes cluster.local {{\n  kubeconfig {folder}/kubeconfig it\n }}\n}}\n"


class Host:
    """A network namespace, and the programs that run in it."""

    def __init__(self, name, folder):
        self.name, self.folder, self.namespace = name, folder, f"composer-{os.getpid()}-{name}"
        self.inside = ["nsenter", f"--net=/run/netns/{self.namespace}"]
        self.programs = {}

    def create(self, stack):
        self.folder.mkdir(exist_ok=True)
        run("ip", "netns", "add", self.namespace)
        stack.callback(run, "ip", "netns", "delete", self.namespace)
        stack.callback(lambda: self.kill(*self.programs))
        self.ip("link set lo up")
        run(*self.inside, "sh", "-c", "echo 1 >/proc/sys/net/ipv4/ip_forward")

    def ip(self, *steps):
        run("ip", "-netns", self.namespace, "-batch", "-", input="\n".join(steps))

    def write(self, files):
        for name, content in files.items():
            (self.folder / name).parent.mkdir(exist_ok=True)
            (self.folder / name).write_text(content if isinstance(content, str) else json.dumps(content))

    def start(self, program, *arguments, through=()):
        with (self.folder / f"{program}.log").open("a") as log:
            command = [*self.inside, *through, program, *arguments]
            self.programs[program] = subprocess.Popen(command, cwd=self.folder, stdout=log, stderr=log)

    def converse(self, *command):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self.programs[command] = subprocess.Popen([*self.inside, *command], **pipes)
        return self.programs[command]

    def kill(self, *programs):
        for process in map(self.programs.pop, programs):
            with process:
                process.kill()


class Node(Host):
    def __init__(self, number, control):
        super().__init__(f"node{number}", control.folder / f"node{number}")
        self.control, self.address, self.pods = control, f"10.88.0.1{number}", f"10.89.{number}.0/24"

    def join(self, stack, registry):
        self.create(stack)
        self.control.ip(
            f"link add {self.name} type veth peer name uplink netns {self.namespace}",
            f"link set {self.name} master nodes up",
            f"route add {self.pods} via {self.address}",
        )
        self.ip(f"address add {self.address}/24 dev uplink", "link set uplink up", f"route add default via {CONTROL}")
        self._configure(registry)
        # containerd must see the volumes that the kubelet mounts.
        (root := self.folder / "kubelet").mkdir()
        run("mount", "--bind", "--make-shared", root, root)
        self.start("containerd", "--config=containerd.toml")
        stack.callback(self.halt)

    def boot(self):
        self.plug_in()
        wait_until(lambda: not self.ctr("images", "import", self.control.folder / "pause.tar").returncode, "containerd")
        own = (f"--kubeconfig={self.control.folder}/kubeconfig", f"--hostname-override={self.name}")
        paths = (f"--{key}={self.folder}/{name}" for key, name in _KUBELETS_PATHS.items())
        apart = ("unshare", "--mount", "--propagation=unchanged", "sh", "-ec", _APART, self.folder)
        self.start("kubelet", *own, *paths, f"--node-ip={self.address}", through=apart)
        untouched = ("max-per-core", "tcp-timeout-established", "tcp-timeout-close-wait")
        self.start("kube-proxy", *own, "--masquerade-all", *(f"--conntrack-{it}=0" for it in untouched))

    def unplug(self):
        """Its programs run on, and what they send is lost without a word."""
        self.control.ip(f"link set {self.name} nomaster")

    def plug_in(self):
        self.control.ip(f"link set {self.name} master nodes")

    def halt(self):
        """As a power cut does."""
        self.unplug()
        self.kill(*(it for it in self.programs if it != "containerd"))
        if tasks := self.ctr("tasks", "list", "--quiet").stdout.split():
            self.ctr("tasks", "delete", "--force", *tasks)
        for shim in self.shims():  # a shim outlives the containerd that started it
            with contextlib.suppress(psutil.NoSuchProcess):
                for process in (*shim.children(recursive=True), shim):
                    process.kill()

    def ctr(self, *arguments):
        return run("ctr", f"--address={self.folder}/cri.sock", "--namespace=k8s.io", *arguments, check=False)

    def shims(self):
        """The parents of this node's containers."""
        own = {"-address", f"{self.folder}/cri.sock"}
        return [process for process in psutil.process_iter(["cmdline"]) if own <= set(process.info["cmdline"] or ())]

    def volumes(self):
        """Local ones, so that a claim ties its pods to the node on which it was first used."""
        here = {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": [self.name]}]}
        for name in (f"{self.name}-{number}" for number in range(_VOLUMES_A_NODE)):
            (path := self.control.folder / "volumes" / name).mkdir(parents=True)
            spec = {
                "capacity": {"storage": "10Gi"},
                "accessModes": ["ReadWriteOnce"],
                "storageClassName": "local",
                "local": {"path": str(path)},
                "nodeAffinity": {"required": {"nodeSelectorTerms": [here]}},
            }
            yield {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": name}, "spec": spec}

    def _configure(self, registry):
        folder = self.folder
        ipam = {"type": "host-local", "subnet": self.pods, "dataDir": f"{folder}/ipam"}
        bridge = {"type": "bridge", "bridge": "pods", "isDefaultGateway": True, "hairpinMode": True, "ipam": ipam}
        kubelet = {
            "apiVersion": "kubelet.config.k8s.io/v1beta1",
            "kind": "KubeletConfiguration",
            "containerRuntimeEndpoint": f"unix://{folder}/cri.sock",
            "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
            "authorization": {"mode": "AlwaysAllow"},
            "podLogsDir": f"{folder}/logs",
            "volumePluginDir": f"{folder}/plugins",
            "resolvConf": "",
            "clusterDNS": [CONTROL],
            "clusterDomain": "cluster.local",
            "enforceNodeAllocatable": [],
            "evictionHard": {"nodefs.available": "0%"},
            "imageGCHighThresholdPercent": 100,
            **dict.fromkeys(("cgroupsPerQOS", "failSwapOn", "failCgroupV1", "localStorageCapacityIsolation"), False),
        }
        containerd = _CONTAINERD.format(folder=folder, pause=_PAUSE, cni=CNI, registry=registry, control=CONTROL)
        network = {"cniVersion": "0.4.0", "name": "pods", "plugins": [bridge]}
        self.write({"cni/pods.conflist": network, "containerd.toml": containerd, "kubelet.json": kubelet})


_KUBELETS_PATHS = {"config": "kubelet.json", "root-dir": "kubelet", "cert-dir": "certs"}


class Cluster:
    def __init__(self, folder):
        self.folder, self.control = folder, Host("control", folder)
        self.nodes = {node.name: node for node in (Node(number, self.control) for number in (1, 2, 3))}
        self.env = {"PATH": f"{folder}/bin:{os.environ['PATH']}", "KUBECONFIG": str(folder / "kubeconfig")}
        self.registry = ""

    def kubectl(self, *arguments, **options):
        return run(self.folder / "bin/kubectl", *arguments, env=self.env, **options).stdout

    def get(self, *arguments):
        found = json.loads(self.kubectl("get", *arguments, "-o", "json"))
        return found.get("items", found)

    def apply(self, *objects):
        self.kubectl("apply", "-f", "-", input=json.dumps({"apiVersion": "v1", "kind": "List", "items": objects}))

    @contextlib.contextmanager
    def running(self):
        with contextlib.ExitStack() as stack:
            run("mount", "-t", "tmpfs", "none", self.folder)  # three nodes unpack every image
            stack.callback(self._unmount)
            self.control.create(stack)
            self.control.ip("link add nodes type bridge", f"address add {CONTROL}/24 dev nodes", "link set nodes up")
            self._start_api_server()
            self._start_registry(stack)
            self._write_pause_image()
            for node in self.nodes.values():
                node.join(stack, self.registry)
            wait_until(lambda: self.kubectl("get", "--raw=/readyz", check=False) == "ok", "the API server")
            self._start_controllers()
            with ThreadPoolExecutor() as pool:
                list(pool.map(Node.boot, self.nodes.values()))
            self._offer_volumes()
            wait_until(lambda: self.kubectl("get", "nodes").count(" Ready ") == len(self.nodes), "the nodes")
            wait_until(lambda: self.kubectl("get", "serviceaccounts", "-o", "name"), "the default account")
            self.kubectl("label", "namespace", "default", "pod-security.kubernetes.io/enforce=restricted")
            yield self

    def _start_api_server(self):
        folder, server = self.folder, {"server": f"https://{CONTROL}:6443", "insecure-skip-tls-verify": True}
        kubeconfig = {
            "clusters": [{"name": "it", "cluster": server}],
            "users": [{"name": "it", "user": {"token": "test"}}],
            "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
            "current-context": "it",
        }
        kubectl = " ".join((*self.control.inside, shutil.which("kubectl")))
        self.control.write(
            {
                "kubeconfig": kubeconfig,
                "tokens": "test,admin,1,system:masters\n",
                "accounts.key": run("openssl", "genrsa", "2048").stdout,
                "Corefile": _COREDNS.format(control=CONTROL, folder=folder),
                "bin/kubectl": f'#!/bin/sh\nexec {kubectl} --cache-dir={folder}/kube "$@"\n',
            }
        )
        (folder / "bin/kubectl").chmod(0o755)
        self.control.start("etcd", "--data-dir=etcd", "--unsafe-no-fsync")
        api = "--etcd-servers=http://127.0.0.1:2379 --cert-dir=certs --token-auth-file=tokens --authorization-mode=RBAC"
        api += f" --service-account-issuer=test --service-cluster-ip-range=10.96.0.0/24 --advertise-address={CONTROL}"
        api += " --service-account-key-file=accounts.key --service-account-signing-key-file=accounts.key"
        self.control.start("kube-apiserver", *api.split(), "--kubelet-preferred-address-types=InternalIP")

    def _start_controllers(self):
        alone = ("--kubeconfig=kubeconfig", "--leader-elect=false", "--secure-port=0")
        self.control.start("kube-controller-manager", *alone, "--root-ca-file=certs/apiserver.crt")
        # A pod whose wake-up the scheduler misses would otherwise wait five minutes.
        self.control.start("kube-scheduler", *alone, "--pod-max-in-unschedulable-pods-duration=10s")
        self.control.start("coredns")

    def _start_registry(self, stack):
        """Two servers of one folder: Composer pushes to that on loopback, and the nodes pull from the other."""
        (folder := self.folder / "registry").mkdir()
        self.registry = stack.enter_context(serving_registry(folder)).host
        listening = ("env", f"REGISTRY_HTTP_ADDR={CONTROL}:5000")
        self.control.start("docker-registry", "serve", folder / "config.yml", through=listening)

    def _write_pause_image(self):
        base = host_image(HOST_PYTHON, host_architecture())
        settings = {**base.settings, "Cmd": ["python3", "-S", "-c", "import _signal; _signal.pause()"]}
        write_archive(self.folder / "pause.tar", {_PAUSE: [Image(base.architecture, settings, base.layers)]})

    def _offer_volumes(self):
        local = {
            "apiVersion": "storage.k8s.io/v1",
            "kind": "StorageClass",
            "metadata": {"name": "local", "annotations": {"storageclass.kubernetes.io/is-default-class": "true"}},
            "provisioner": "kubernetes.io/no-provisioner",
            "volumeBindingMode": "WaitForFirstConsumer",
        }
        self.apply(local, *(volume for node in self.nodes.values() for volume in node.volumes()))

    def _unmount(self):
        for line in reversed(Path("/proc/mounts").read_text().splitlines()):
            if Path(place := line.split()[1]).is_relative_to(self.folder):
                run("umount", "--lazy", place, check=False)

"""The commands that deploy an export, for someone who does not use `compose up`."""

import shlex
from collections.abc import Iterator
from pathlib import Path

from composer.deploy.description.service import Data, Deployment, Secret
from composer.deploy.kubernetes import labels, pods, scheduling
from composer.selection import profile
from composer.spec.document import shown


def next_steps(deployment: Deployment, file: Path, folder: Path) -> Iterator[str]:
    name, services, namespace = deployment.name, deployment.services, deployment.kubernetes.namespace
    kubectl = f"kubectl -n {namespace}" if namespace else "kubectl"
    selectors = (scheduling.group_of(deployment, it).node_selector for it in services if it.node_labels)
    wanted = dict.fromkeys(" ".join(map("=".join, it.items())) for it in selectors)
    yield from (f"# kubectl label node NODE {each}" for each in wanted)
    if deployment.mounted(Secret):
        chosen = ["--profile", profile()] if profile() else []
        yield shlex.join(["compose", "keys", shown(file), *chosen, "--on", "kubernetes"])
    variables = [pods.variables_of(container) for service in services for container in service.containers]
    if needed := sorted({variable for each in variables for variable, required in each.items() if required}):
        values = " ".join(f'--from-literal={variable}="${variable}"' for variable in needed)
        yield f"{kubectl} create secret generic {name}-{pods.VARIABLES} {values}"
    if copies := _copies(deployment):
        files = (shlex.quote(str(folder / it)) for it in ("volumes.yaml", "shell.yaml"))
        yield f"{kubectl} apply -f {' -f '.join(files)}"
        yield from copies
        yield f"{kubectl} delete pod {name}--shell"
    if any(not (it.endless or it.schedule) for it in services):
        yield f"{kubectl} delete jobs --cascade=foreground -l {labels.PART_OF}={name}"
    # A client-side apply keeps a copy of each object in an annotation, which holds a quarter of what a ConfigMap does.
    yield f"kubectl apply --server-side --force-conflicts -k {shlex.quote(str(folder))}"


def _copies(deployment: Deployment) -> list[str]:
    data, shell = deployment.mounted(Data), f"{deployment.name}--shell:/data"
    if data and deployment.kind != "solution":
        return [f"# copy the scripts and the data of {deployment.root} to {shell}, laid out as they are, but not .env"]
    inputs = {pods.data_path(deployment, it): it.source for it in data if not it.writable}
    return [f"# copy {source} to {shell}/{path}" for path, source in inputs.items()]

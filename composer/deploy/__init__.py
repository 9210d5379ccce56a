"""One description of a deployment, and the places that it can run."""

# What `compose export` writes. Each module has check(subject), which refuses what the target cannot run, and
# write(subject, images, folder), which returns how to run it.
EXPORTS = {
    "graphene": "composer.deploy.graphene.export",
    "kubernetes": "composer.deploy.kubernetes.manifests",
    "swarm": "composer.deploy.docker.swarm",
}

"""One description of a deployment, and the places that it can run."""

# What `compose export` writes: each is called as write(subject, images, folder) and returns how to run it.
EXPORTS = {
    "graphene": "composer.deploy.graphene.export:write",
    "kubernetes": "composer.deploy.kubernetes.manifests:write",
    "swarm": "composer.deploy.docker.swarm:write",
}

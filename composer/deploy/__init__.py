"""One description of a deployment, and the places that it can run."""

# What `compose export` writes: each is called as write(plan, images by component, folder) and returns how to run it.
EXPORTS = {
    "graphene": "composer.deploy.graphene:write",
    "kubernetes": "composer.deploy.kubernetes:write",
    "swarm": "composer.deploy.swarm:write",
}

"""One description of a deployment, and the places that it can run."""

# What `compose export` writes: each is called as write(plan, images by component, folder) and returns how to run it.
EXPORTS = {
    "graphene": "composer.targets.graphene:write",
    "kubernetes": "composer.targets.kubernetes:write",
    "swarm": "composer.targets.swarm:write",
}

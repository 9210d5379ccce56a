"""The build-time half of Composer: from a solution file to wrappers, images and deployments."""

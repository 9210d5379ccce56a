"""Kubernetes: the manifests, and what kubectl tells of them."""

"""Recipe -> layers -> engine, registry or archive. Layers are assembled on the host, and no container runs."""

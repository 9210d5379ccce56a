"""The variables with which every target starts a member. This imports nothing, as a run needs it first of all."""

# Read when Python and gRPC start. Large buffers are reused, and not mapped afresh.
ENVIRONMENT = {
    "PYTHONUNBUFFERED": "1",
    "PYTHONHASHSEED": "0",  # state may hold the hash of a text
    "GRPC_VERBOSITY": "NONE",
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(64 << 20),
}

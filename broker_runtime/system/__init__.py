"""What any program needs of its machine: processes, signals, logs, files and variables."""

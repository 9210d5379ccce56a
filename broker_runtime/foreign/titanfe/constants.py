DEFAULT_PORT = "Default"

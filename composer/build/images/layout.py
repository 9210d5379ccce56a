"""Where things lie in every image, without the leading slash, and how it is started."""

HOME = "opt/composer"
PACKAGES = f"{HOME}/packages"
RUNTIME = f"{HOME}/runtime"
COMPONENT = f"{HOME}/component"

USER = 10001
PYTHON = "python3"  # every base has this name, and not all have `python`
HEALTH_CHECK = (PYTHON, "-S", "-m", "broker_runtime.system.health")
HEALTH_INTERVAL = 30  # seconds
SHOW_STATUS = (PYTHON, "-m", "broker_runtime.engine.connector.show")

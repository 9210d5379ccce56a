"""The `compose` program."""

import sys


def main() -> None:
    arguments = sys.argv[1:]
    if arguments[:1] == ["run"] and "--watch" not in arguments and any(it.endswith(".json") for it in arguments):
        from composer.deploy.local.forking import warm_up

        warm_up()  # even before the command line is imported
    from composer.cli import main as command_line

    command_line.main()


if __name__ == "__main__":
    main()

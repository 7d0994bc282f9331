"""Starts the `spdrf` command."""

import signal


def main() -> None:
    # There is nothing to save yet, and an interrupted import would print a traceback.
    handler = signal.signal(signal.SIGINT, signal.SIG_DFL)
    from spdrf import cli

    signal.signal(signal.SIGINT, handler)
    cli.main(prog_name="spdrf")


if __name__ == "__main__":
    main()

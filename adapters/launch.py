"""The `guardrail` executable."""

import sys


def main() -> None:
    """A hook runs before every tool call, so it is answered before the command line's libraries are imported."""
    if sys.argv[1:2] == ["hook"]:
        from guardrail.adapters.hook import client

        if (options := client.parse_options(sys.argv[2:])) is not None:
            client.run(options)
    from guardrail import cli

    cli.main()

"""The `guardrail` executable."""


def main() -> None:
    from guardrail import cli

    cli.main()

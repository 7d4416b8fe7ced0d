"""The entry point. It converts errors and signals to exit statuses."""

import sys

from auxnav.common.signals import exit_on_signal


def main() -> None:
    arguments = [argument for argument in sys.argv[1:] if argument != "--debug"]
    with exit_on_signal():
        # Imported here, so that a signal during the imports prints no traceback.
        from auxnav.cli.app import run_command
        from auxnav.cli.error_formatting import convert_to_input_error

        try:
            sys.exit(run_command(arguments))
        except Exception as error:
            if "--debug" in sys.argv:
                raise
            sys.exit(f"error: {convert_to_input_error(error)}")

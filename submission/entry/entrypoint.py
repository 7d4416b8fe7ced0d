"""The program that the challenge's shell script starts."""

import sys

if __name__ == "__main__":
    sys.path.insert(1, "/opt/auxnav")  # After this directory, which holds `habitat` in MultiON's base images.
    from auxnav_runtime.main import main

    main("/opt/auxnav/agent")

"""Google Cloud in the sandbox: emulators of four services, and google-cloud-mcp on them.

cloud.py serve             run the MCP server
cloud.py emulate           run the emulators
cloud.py initialize FILE   add the resources of that JSON file, and remove the file
cloud.py dump FILE         write all resources there, in the same form

The others start the emulators if they are not running. Each imports only its own libraries, which are slow to load.
"""

import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from cloud_settings import HOME, PORT

sys.path.append(str(Path(__file__).parents[1] / "workspace"))
import backends


def start_emulators() -> None:
    backends.start(HOME, PORT, [sys.executable, __file__, "emulate"])


def main() -> None:
    match sys.argv[1:]:
        case ["emulate"]:
            import cloud_emulators

            cloud_emulators.run()
        case ["serve"]:
            with ThreadPoolExecutor() as threads:
                starting = threads.submit(start_emulators)
                import cloud_tools

                starting.result()
            cloud_tools.serve()
        case ["initialize" | "dump" as action, file]:
            import cloud_data

            start_emulators()
            backends.exchange(action, file, cloud_data.initialize, cloud_data.dump)
        case _:
            sys.exit(__doc__)


if __name__ == "__main__":
    main()

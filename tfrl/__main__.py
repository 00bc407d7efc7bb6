"""`tfrl NAME`, the same as `python -m tfrl.NAME`."""

import importlib
import sys

import tfrl
from tfrl.common.errors import suggestion

COMMANDS = {
    "check": "look an environment over before training",
    "train": "train an agent, with evaluation, checkpoints and exports",
    "evaluate": "score a trained policy",
    "explain": "show what a policy does, and write it as a small tree",
    "export": "write a model from a run's checkpoint",
    "serve": "answer TensorFlow Serving's REST protocol",
    "sweep": "train many agents, environments and seeds, or search for settings",
    "report": "draw curves and compute statistics over runs",
}


def main() -> None:
    name, *arguments = sys.argv[1:] or ["--help"]
    if name in COMMANDS:
        importlib.import_module(f"tfrl.{name}").COMMAND.main(arguments)
    elif name == "--version":
        print(f"tfrl {tfrl.__version__}")
    elif name in ("-h", "--help", "help"):
        print("Usage: tfrl COMMAND [flags]. tfrl COMMAND --help lists a command's flags.\n")
        for command, job in COMMANDS.items():
            print(f"  {command:10}{job}")
    else:
        hint = suggestion(name, COMMANDS) or f" Choose from: {', '.join(COMMANDS)}."
        print(f"error: Unknown command '{name}'.{hint}", file=sys.stderr)
        sys.exit(2)


if __name__ == "__main__":
    main()

"""`python -m tfrl.export`"""

from tfrl.cli.export import COMMAND

if __name__ == "__main__":
    COMMAND.main()

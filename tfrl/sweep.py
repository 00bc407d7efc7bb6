"""`python -m tfrl.sweep`"""

from tfrl.cli.sweep import COMMAND

if __name__ == "__main__":
    COMMAND.main()

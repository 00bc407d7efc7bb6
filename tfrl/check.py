"""`python -m tfrl.check`"""

from tfrl.cli.check import COMMAND

if __name__ == "__main__":
    COMMAND.main()

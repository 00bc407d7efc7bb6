"""`python -m tfrl.serve`"""

from tfrl.cli.serve import COMMAND

if __name__ == "__main__":
    COMMAND.main()

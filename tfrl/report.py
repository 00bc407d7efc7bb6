"""`python -m tfrl.report`"""

from tfrl.cli.report import COMMAND

if __name__ == "__main__":
    COMMAND.main()

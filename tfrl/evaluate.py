"""`python -m tfrl.evaluate`"""

from tfrl.cli.evaluate import COMMAND

if __name__ == "__main__":
    COMMAND.main()

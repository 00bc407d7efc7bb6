"""`python -m tfrl.train`"""

from tfrl.cli.train import COMMAND

if __name__ == "__main__":
    COMMAND.main()

"""`python -m tfrl.explain`"""

from tfrl.cli.explain import COMMAND

if __name__ == "__main__":
    COMMAND.main()

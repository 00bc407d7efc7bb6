"""Lets `help()` and a notebook's completion see the settings that a function takes."""

import inspect
import textwrap
from collections.abc import Callable
from typing import Any, TypeVar

from tfrl.api.keywords import Keywords
from tfrl.training.config import SCHEMA

Function = TypeVar("Function", bound=Callable[..., Any])


def listing_keywords(function: Function) -> Function:
    signature = inspect.signature(function)
    *named, _ = signature.parameters.values()
    names = list(Keywords.__annotations__)
    keywords = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=...) for name in names
    ]
    function.__signature__ = signature.replace(parameters=[*named, *keywords])  # type: ignore[attr-defined]
    lines = (f"{name}: {SCHEMA.settings[name].help}" for name in names)
    listing = "\n".join(textwrap.fill(line, 96, subsequent_indent="    ") for line in lines)
    function.__doc__ = f"{inspect.getdoc(function)}\n\nSettings:\n\n{listing}"
    return function

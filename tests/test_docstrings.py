"""Each public class has an example, and the example is right."""

import doctest
import inspect

import pytest

import asgm

CLASSES = [name for name in asgm.__all__ if inspect.isclass(getattr(asgm, name))]


@pytest.mark.parametrize("name", CLASSES)
def test_the_example(name):
    result = doctest.testmod(inspect.getmodule(getattr(asgm, name)))
    assert result.attempted and not result.failed

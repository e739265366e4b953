import subprocess
import sys

import pytest

import mirtag


@pytest.mark.parametrize("name", mirtag.__all__)
def test_name_in_stub_resolves_to_its_object(name):
    assert getattr(mirtag, name).__name__ == name


def test_unknown_name_raises_attribute_error():
    assert not hasattr(mirtag, "no_such_name")


def test_import_loads_no_submodule():
    code = "import sys, mirtag; assert not [name for name in sys.modules if name.startswith('mirtag.')]"
    subprocess.run([sys.executable, "-c", code], check=True)

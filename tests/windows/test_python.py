"""The Python package's own tests, but Ray's and the slow ones that put a fake driver in place."""

from conftest import ROOT
from windows_python import install_package, run_python


def test_the_package_passes_its_tests(keel):
    tests = ROOT / "tests/python"
    files = [
        f"Z:{f}" for f in tests.glob("test_*.py") if f.stem not in ("test_ray", "test_drivers")
    ]
    flags = "-q", "-p", "no:cacheprovider", "--basetemp", "tmp"
    print(run_python(install_package(keel), "-m", "pytest", *flags, *sorted(files)))

"""Programs that Debian lacks, from conda-forge. It needs micromamba on the PATH."""

from tests.vm.cache import cached
from tests.vm.tools import run_tool


def programs_of(name, packages):
    """The folder that has their programs. The first call downloads."""

    def create(folder):
        command = ("micromamba", "create", "--yes", "--prefix", folder / "env")
        run_tool(*command, "--override-channels", "--channel", "conda-forge", *packages)

    return cached(name, packages, create) / "env/bin"

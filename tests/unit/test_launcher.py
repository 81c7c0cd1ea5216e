import errno
import os

import pytest

from ebpmu.cli.launcher import Launcher
from ebpmu.errors import UnavailableError


@pytest.mark.parametrize(("code", "remedy"), [(errno.ENOMEM, "ulimit -v"), (errno.EMFILE, "ulimit -Hn")])
def test_a_limit_that_stops_the_spawn_is_named(monkeypatch, code, remedy):
    def spawn(*_, **__):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(os, "posix_spawnp", spawn)
    with pytest.raises(UnavailableError, match=remedy):
        Launcher(["true"], None, {}).start()

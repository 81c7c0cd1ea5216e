"""Downloads debug files into debuginfod's cache. The arguments are a limit of size and the parent's id.

For each build id it prints a line of JSON, with the reason if there is no file. Under sudo it acts as the
caller, so root neither talks to the servers nor writes into the caller's home.
"""

import base64
import ctypes
import encodings.idna  # noqa: F401  # the caller may be unable to read Python's library later
import json
import os
import re
import shutil
import signal
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import suppress
from http.client import HTTPException
from typing import IO
from urllib.error import HTTPError, URLError
from urllib.parse import unquote, urlsplit
from urllib.request import Request, urlopen

sys.path.append(__file__.rsplit("/", 4)[0])

from ebpmu.symbols.descriptors import Descriptor, explain, locate, open_regular
from ebpmu.symbols.elf.debug_files import alternate_link
from ebpmu.symbols.elf.reader import Elf, ElfError

PR_SET_PDEATHSIG = 1
SILENT_SECONDS = 90
"""A server may have to unpack a large package first. libdebuginfod waits as long."""
DOWNLOADS, CHUNK_BYTES = 4, 1 << 20
NOT_FOUND = "no server has such a file; install the debug symbols, or add a server to DEBUGINFOD_URLS"

max_bytes, parent = map(int, sys.argv[1:])
servers, cache, caller, build_ids = json.load(sys.stdin)
if caller:
    os.setgroups([])
    os.setgid(caller[1])
    os.setuid(caller[0])
ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))  # a change of user clears it
if os.getppid() != parent:
    sys.exit(1)
unreachable: dict[str, str] = {}


def checked(file: Descriptor, build_id: str) -> Elf | None:
    with suppress(ElfError):
        return elf if (elf := Elf(file)).build_id() == build_id else None
    return None


def download(server: str, build_id: str, file: IO[bytes]) -> str | None:
    """Returns the reason if it fails. It names the server without the password that its URL may hold."""
    parts = urlsplit(server)
    user, _, host = parts.netloc.rpartition("@")
    name, path = host or parts.path, parts.path.rstrip("/").removesuffix("/buildid")
    request = Request(f"{parts.scheme}://{host}{path}/buildid/{build_id}/debuginfo")
    request.add_header("User-Agent", "ebpmu")
    if user:
        request.add_unredirected_header(
            "Authorization", f"Basic {base64.b64encode(unquote(user).encode()).decode()}"
        )
    try:
        with urlopen(request, timeout=SILENT_SECONDS) as response:
            announced = int(response.headers.get("Content-Length", 0))
            while max(announced, file.tell()) <= max_bytes and (chunk := response.read(CHUNK_BYTES)):
                file.write(chunk)
            file.flush()
    except HTTPError as error:
        return (
            NOT_FOUND if error.code == 404 else f"{name} answered with status {error.code}; try again later"
        )
    except URLError as error:
        if isinstance(error.reason, FileNotFoundError):
            return NOT_FOUND
        cause = explain(error.reason) if isinstance(error.reason, OSError) else error.reason
        return unreachable.setdefault(server, f"{name} cannot be reached ({cause}); check DEBUGINFOD_URLS")
    except TimeoutError:
        return unreachable.setdefault(server, f"{name} was silent for {SILENT_SECONDS} s; try again later")
    except (HTTPException, ValueError):
        return f"{name} gave an invalid answer; check DEBUGINFOD_URLS"
    except OSError as error:
        return f"the download from {name} failed ({explain(error)}); try again later"
    if max(announced, file.tell()) > max_bytes:
        return f"it is over the limit of {max_bytes:,} bytes; install the debug symbols"
    if file.tell() < announced or not checked(Descriptor(os.dup(file.fileno())), build_id):
        return f"{name} sent a file that is damaged or from another build; try another server"
    return None


def cached(build_id: str) -> Elf | None:
    with suppress(OSError):
        return checked(open_regular(locate(f"{cache}/{build_id}/debuginfo")), build_id)
    return None


def store(file: IO[bytes], build_id: str) -> None:
    os.makedirs(folder := f"{cache}/{build_id}", 0o700, exist_ok=True)
    file.seek(0)
    with tempfile.NamedTemporaryFile(dir=folder, prefix="debuginfo.", delete=False) as copy:
        shutil.copyfileobj(file, copy)
    os.replace(copy.name, f"{folder}/debuginfo")


def fetch(build_id: str) -> str | None:
    if cached(build_id):
        return None
    problems = []
    for server in servers if re.fullmatch("[0-9a-f]{2,128}", build_id) else ():
        try:
            os.makedirs(cache, 0o700, exist_ok=True)
            # It has no name, so nothing is left of it if we are killed.
            with tempfile.TemporaryFile(dir=cache) as file:
                if not (problem := unreachable.get(server) or download(server, build_id, file)):
                    store(file, build_id)
                    return None
        except OSError as error:
            return (
                f"{cache} cannot be written ({explain(error)}); set DEBUGINFOD_CACHE_PATH to another folder"
            )
        problems.append(problem)
    return next((problem for problem in problems if problem != NOT_FOUND), NOT_FOUND)


def fetch_with_alternate(build_id: str) -> tuple[str, str | None]:
    problem = fetch(build_id)
    with suppress(OSError, ElfError):
        if (elf := cached(build_id)) and (link := alternate_link(elf)):
            fetch(link.build_id)  # the reader of lines tells if it is missing
    return build_id, problem


with ThreadPoolExecutor(DOWNLOADS) as pool:
    for done in as_completed([pool.submit(fetch_with_alternate, each) for each in build_ids]):
        print(json.dumps(done.result()), flush=True)

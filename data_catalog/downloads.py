"""Fetching the benchmarks' files from their publishers."""

import hashlib
import shutil
from pathlib import Path
from typing import NamedTuple

import httpx

from data_catalog.outputs import require_empty_directory
from schemas.errors import DatasetError, OutputError, first_line
from schemas.progress import note, progress
from schemas.text_files import read_toml

_PATIENCE_SECONDS = 60


class Source(NamedTuple):
    url: str
    md5: str
    into: str  # an archive's folder, or another file's path; relative to the output folder

    @property
    def name(self) -> str:
        return self.url.rpartition("/")[2]


def sources(dataset: str) -> list[Source]:
    known = read_toml(Path(__file__).with_name("downloads.toml"))
    if dataset not in known:
        raise DatasetError(f"There is no download {dataset!r}. Choose from: {', '.join(known)}.")
    return [Source(known[dataset]["from"] + path, *rest) for path, *rest in known[dataset]["files"]]


def fetch(wanted: list[Source], out: Path, mirror: str | None = None) -> list[Path]:
    """What is done is skipped, and a broken download goes on from where it stopped."""
    _check_targets(wanted, out)
    for source in wanted:
        download, target = out / ".downloads" / source.name, out / source.into
        done = download.with_name(f"{source.name}.done")
        if done.exists() and target.exists():
            continue
        download.parent.mkdir(parents=True, exist_ok=True)
        url = f"{mirror.rstrip('/')}/{source.name}" if mirror else source.url
        if not (download.exists() and _md5(download) == source.md5):
            _download(url, download)
            if _md5(download) != source.md5:
                download.unlink()
                raise DatasetError(f"{url} does not match its published checksum. Try again.")
        download.with_name(f"{source.name}.started").touch()
        if download.suffix == ".txt":
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(download, target)
        else:
            note(f"Unpacking {source.name}.")
            _unpack(download, target)
        done.touch()
        download.unlink()
    return sorted({out / Path(source.into).parts[0] for source in wanted})


def _check_targets(requested: list[Source], out: Path) -> None:
    """Refuse a target with content, unless an earlier download was unpacked into it."""
    own_targets = {
        source.into
        for source in requested
        for state in ("started", "done")
        if (out / ".downloads" / f"{source.name}.{state}").exists()
    }
    for target in (out / source.into for source in requested if source.into not in own_targets):
        if target.is_file():
            raise OutputError(f"{target} exists, and was not downloaded. Choose another --out.")
        require_empty_directory(target)


def _download(url: str, path: Path) -> None:
    have = path.stat().st_size if path.exists() else 0
    headers = {"Range": f"bytes={have}-", "Accept-Encoding": "identity"}
    try:
        with httpx.stream(
            "GET", url, headers=headers, follow_redirects=True, timeout=_PATIENCE_SECONDS
        ) as response:
            if response.status_code == httpx.codes.REQUESTED_RANGE_NOT_SATISFIABLE:
                return  # the file is already as long as the server's; its checksum decides
            response.raise_for_status()
            have *= response.status_code == httpx.codes.PARTIAL_CONTENT
            total = have + int(response.headers.get("Content-Length", 0))
            with (
                path.open("ab" if have else "wb") as file,
                progress(path.name, total, "B", have) as bar,
            ):
                bar.unit_scale = True
                for chunk in response.iter_bytes():
                    bar.update(file.write(chunk))
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise DatasetError(
            f"Cannot download {url}: {first_line(error).rstrip('.')}. "
            "Run the same command to go on, or give another server as --mirror."
        ) from None


def _unpack(archive: Path, folder: Path) -> None:
    if archive.suffix == ".tar":
        shutil.unpack_archive(archive, folder, filter="data")
    else:
        shutil.unpack_archive(archive, folder)


def _md5(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()

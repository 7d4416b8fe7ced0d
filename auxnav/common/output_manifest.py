"""Records which command wrote which files in an output directory, so that no user's file is replaced.

The manifest is `DIRECTORY/.auxnav-manifest.json`. It identifies a file by its relative path and the SHA-256
of its content, so it stays valid when the directory is moved or copied. A file that a user has edited or
replaced has another digest, and belongs to the user. If such a file is a report that `legacy_outputs` still
recognizes, it is copied to `STEM.backup-DIGEST.SUFFIX` and replaced. Any other is an error.

A digest is recorded before the file is written, next to the digest of the file that it replaces. After a
crash at any point, the file on disk therefore still matches the manifest.
"""

from __future__ import annotations

import hashlib
import json
import logging
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from auxnav.common.atomic_write import move_atomically, remove_partial_writes, write_atomically
from auxnav.common.errors import OutputError, translate_read_errors
from auxnav.common.file_lock import lock_file
from auxnav.common.format_version import check_format_version
from auxnav.common.legacy_outputs import find_companion_outputs, find_legacy_outputs

MANIFEST_FILE = ".auxnav-manifest.json"
MANIFEST_FORMAT = 1

_LOCK_FILE = ".auxnav-manifest.lock"
_INVALID_MANIFEST_HINT = "Delete the manifest to have it rebuilt, or choose another directory with --out."
# An editor, git or a merge of two directories can change these commands' files, which must not stop a rerun.
# An edited export is an error instead, because the image would be built without the edit.
_REPORT_COMMANDS = ("eval", "report", "study", "analyse", "rehearse")
_BACKUP_DIGEST_LENGTH = 8

_logger = logging.getLogger(__name__)


class _Entry(NamedTuple):
    command: str
    digests: tuple[str, ...] | None  # None accepts any content: the file is claimed, and may still change.


class OutputManifest:
    """Reads and writes the files of `command`, such as "eval", in `directory`.

    A `name` is a POSIX path relative to `directory`. Methods that write hold a lock, and may be called from
    several threads and processes. A directory without a manifest is adopted through `legacy_outputs`.
    """

    def __init__(self, directory: Path, command: str) -> None:
        self.directory = directory
        self.command = command

    def is_owned(self, name: str) -> bool:
        """Return whether `name` exists, and `command` wrote its present content."""
        return name in self._select_owned_names([name], self._read_entries())

    def list_files(self) -> list[str]:
        """Return the sorted names for which `is_owned` is true."""
        entries = self._read_entries()
        return self._select_owned_names(sorted(entries), entries)

    def check_writable(self, *names: str) -> None:
        """Raise `OutputError` if writing one of `names` would replace a path that `command` does not own."""
        self._check_parents(names)
        try:
            self._check_existing_files(names, self._read_entries())
        except OutputError:
            if not os.access(self.directory, os.W_OK):
                raise
            # A concurrent writer may have replaced the file after the manifest was read.
            with lock_file(self.directory / _LOCK_FILE):
                self._check_existing_files(names, self._read_entries())

    def write_file(self, name: str, content: bytes) -> None:
        self.write_files({name: content})

    def write_files(self, contents: Mapping[str, bytes]) -> None:
        """Write each file atomically, in order. Nothing is written if `check_writable` fails for any."""
        digests = {name: hashlib.sha256(content).hexdigest() for name, content in contents.items()}
        self._replace_files(digests, lambda name: write_atomically(self.directory / name, contents[name]))

    def install_files(self, sources: Mapping[str, Path]) -> None:
        """Like `write_files`, but move finished files into the directory."""
        digests = {name: _hash_file(source) for name, source in sources.items()}
        self._replace_files(digests, lambda name: move_atomically(sources[name], self.directory / name))

    def remove_files(self, *names: str) -> None:
        """Delete those of `names` that `command` owns, in order, and drop its entries for all of them."""
        if not self.directory.is_dir():
            return
        with self._edit_entries(()) as entries:
            self._save_entries(entries)  # Adopt legacy files first: some are recognized by their siblings.
            for name in self._select_owned_names(names, entries):
                (self.directory / name).unlink()
            for name in names:
                if name in entries and entries[name].command == self.command:
                    del entries[name]

    def claim_files(self, *names: str) -> None:
        """Check `names`, then own them whatever their content, until `record_files` is called.

        This is for files that grow, or that another program writes.
        """
        with self._edit_entries(names) as entries:
            self._check_existing_files(names, entries)
            self._back_up_modified_reports(names, entries)
            entries.update(dict.fromkeys(names, _Entry(self.command, None)))

    def adopt_files(self, *names: str) -> None:
        """Like `claim_files`, but without a check: the caller has validated the existing files."""
        with self._edit_entries(names) as entries:
            entries.update(dict.fromkeys(names, _Entry(self.command, None)))

    def record_files(self, *names: str) -> None:
        """Record the present content of `names` as written by `command`. Missing files are dropped."""
        with self._edit_entries(()) as entries:
            for name in names:
                path = self.directory / name
                if path.is_file():
                    entries[name] = _Entry(self.command, (_hash_file(path),))
                else:
                    entries.pop(name, None)

    @contextmanager
    def open_for_writing(self, name: str) -> Iterator[Path]:
        """Claim `name` and yield its path. Its content is recorded on exit, also after an exception."""
        self.claim_files(name)
        try:
            yield self.directory / name
        finally:
            self.record_files(name)

    def _replace_files(self, digests: Mapping[str, str], replace_file: Callable[[str], None]) -> None:
        with self._edit_entries(digests) as entries:
            self._check_existing_files(digests, entries)
            self._back_up_modified_reports(digests, entries)
            for name, digest in digests.items():
                path = self.directory / name
                previous_digests = (_hash_file(path),) if path.exists() else ()
                entries[name] = _Entry(self.command, (*previous_digests, digest))
            self._save_entries(entries)
            for name, digest in digests.items():
                replace_file(name)
                entries[name] = _Entry(self.command, (digest,))

    def _check_parents(self, names: Iterable[str]) -> None:
        for parent in {parent for name in names for parent in (self.directory / name).parents}:
            if os.path.lexists(parent) and not parent.is_dir():
                hint = "Move that file, or choose another directory with --out."
                raise OutputError(parent, "expected a directory, but found a file", hint)

    def _check_existing_files(self, names: Iterable[str], entries: Mapping[str, _Entry]) -> None:
        for name in names:
            path = self.directory / name
            if path.is_dir():
                reason = f"`auxnav {self.command}` would write a file, but found a directory"
                raise OutputError(path, reason, "Choose another path with --out.")
            if not os.path.lexists(path) or self._select_owned_names([name], entries):
                continue
            if self._is_modified_report(name, entries):
                continue
            if name in entries and entries[name].command == self.command:
                reason = f"the file has changed, so its content was not written by auxnav {self.command}"
            else:
                reason = f"the file exists, and was not written by auxnav {self.command}"
            raise OutputError(path, reason, "Move the file, or choose another path with --out.")

    def _is_modified_report(self, name: str, entries: Mapping[str, _Entry]) -> bool:
        """Return whether `name` has changed since `command` wrote it, and still has that command's marker."""
        entry = entries.get(name)
        if self.command not in _REPORT_COMMANDS or entry is None or entry.command != self.command:
            return False
        path = self.directory / name
        if path.is_symlink() or not path.is_file() or self._select_owned_names([name], entries):
            return False
        commands = find_companion_outputs(self.directory) | find_legacy_outputs(self.directory)
        return commands.get(name) == self.command

    def _back_up_modified_reports(self, names: Iterable[str], entries: Mapping[str, _Entry]) -> None:
        for name in names:
            if self._is_modified_report(name, entries):
                path = self.directory / name
                backup_path = path.with_stem(f"{path.stem}.backup-{_hash_file(path)[:_BACKUP_DIGEST_LENGTH]}")
                write_atomically(backup_path, path.read_bytes())
                _logger.warning(
                    "%s does not match the output manifest, so it was copied to %s.", path, backup_path
                )

    def _select_owned_names(self, names: Iterable[str], entries: Mapping[str, _Entry]) -> list[str]:
        owned_names = []
        for name in dict.fromkeys(names):
            entry = entries.get(name)
            path = self.directory / name
            if entry is None or entry.command != self.command or path.is_symlink() or not path.is_file():
                continue
            if entry.digests is None or _hash_file(path) in entry.digests:
                owned_names.append(name)
        return owned_names

    @contextmanager
    def _edit_entries(self, names_to_write: Iterable[str]) -> Iterator[dict[str, _Entry]]:
        """Lock the directory and yield the entries, which are saved unless an exception is raised."""
        self._check_parents([MANIFEST_FILE, *names_to_write])
        self.directory.mkdir(parents=True, exist_ok=True)
        with lock_file(self.directory / _LOCK_FILE):
            remove_partial_writes(self.directory / MANIFEST_FILE)
            entries = self._read_entries()
            yield entries
            self._save_entries(entries)

    def _read_entries(self) -> dict[str, _Entry]:
        path = self.directory / MANIFEST_FILE
        if not path.exists():
            # No digest matches a companion file, so it is backed up before it is replaced.
            entries = {
                name: _Entry(command, ()) for name, command in find_companion_outputs(self.directory).items()
            }
            for name, command in find_legacy_outputs(self.directory).items():
                entries[name] = _Entry(command, (_hash_file(self.directory / name),))
            return entries
        parse_errors = (KeyError, TypeError, AttributeError)
        with translate_read_errors(
            path, "output manifest", _INVALID_MANIFEST_HINT, *parse_errors, error_type=OutputError
        ):
            content = json.loads(path.read_bytes())
            check_format_version(content["format"], MANIFEST_FORMAT, path, OutputError)
            return {name: _parse_entry(name, stored) for name, stored in content["files"].items()}

    def _save_entries(self, entries: Mapping[str, _Entry]) -> None:
        path = self.directory / MANIFEST_FILE
        if not entries:
            path.unlink(missing_ok=True)
            return
        files = {name: {"command": entry.command, "sha256": entry.digests} for name, entry in entries.items()}
        content = {"format": MANIFEST_FORMAT, "files": dict(sorted(files.items()))}
        write_atomically(path, json.dumps(content, indent=1).encode() + b"\n")


def _parse_entry(name: str, stored: Mapping[str, list[str] | None]) -> _Entry:
    relative_path = PurePosixPath(name)
    if relative_path.is_absolute() or ".." in relative_path.parts:
        raise ValueError(f"{name!r} is outside the directory")
    digests = stored["sha256"]
    return _Entry(str(stored["command"]), None if digests is None else tuple(digests))


def _hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()

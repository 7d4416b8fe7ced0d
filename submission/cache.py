"""What the cache directory holds about submissions: exported checkpoints and verification records."""

from __future__ import annotations

from pathlib import Path

from auxnav.common.atomic_write import write_atomically
from auxnav.common.cache_directory import get_cache_directory
from auxnav.common.errors import SubmissionError
from auxnav.submission.container_engine import Image
from auxnav.submission.schemas import AgentManifest, VerificationRecord, VerificationResult


def get_cached_checkpoint_path(manifest: AgentManifest) -> Path:
    """An export stores a copy for verification, because further training replaces a run's checkpoint."""
    return get_cache_directory() / "exported" / f"{manifest.checkpoint_sha256}.safetensors"


def save_verification_record(record: VerificationRecord) -> None:
    write_atomically(_get_record_path(record.image_id), record.serialize_json())


def find_verification_record(image: Image) -> VerificationRecord | None:
    path = _get_record_path(image.id)
    if not path.exists():
        return None
    hint = "Delete the file, and run `auxnav rehearse` again."
    return VerificationRecord.read_file(path, "verification record", hint, SubmissionError)


def require_verified_image(image: Image) -> VerificationResult:
    """Return the result of the image's latest verification, or raise if that does not permit an upload."""
    record = find_verification_record(image)
    hint = f"Run `auxnav rehearse {image.name}`."
    if not record:
        raise SubmissionError(image.name, f"the image with the id {image.short_id} was never rehearsed", hint)
    if not record.result:
        raise SubmissionError(image.name, f"the image failed its latest rehearsal: {record.error}", hint)
    if record.official_error:
        reason = f"the image failed an earlier rehearsal: {record.official_error}"
        record_path = _get_record_path(image.id)
        hint = f"Rehearse with --official-data or, if the data were invalid, delete {record_path} first."
        raise SubmissionError(image.name, reason, hint)
    return record.result


def _get_record_path(image_id: str) -> Path:
    return get_cache_directory() / "rehearsals" / f"{image_id}.json"

"""Summaries of JSON records, shown by the app and the commands."""

from typing import Any

NO_FACE_MESSAGE = "No face was found in this photo."
UNCHANGED_MESSAGES = {
    "no-face": NO_FACE_MESSAGE,
    "no-glasses": "No glasses were found, so nothing was changed.",
    "no-glare": "No glare was found on the lenses, so nothing was changed.",
    "sunglasses": "These are sunglasses, which the glare mode leaves unchanged.",
}
REVIEW_MESSAGES = {
    "glasses-remain": "Part of the glasses may remain.",
    "generated-eyes": "The eyes were generated.",
    "eye-glare": "Strong glare covered an eye, and some may remain.",
    "profile": "The head is turned far to the side.",
    "occluded-frame": "A hand or hair may cross the frame.",
    "small-face": "The face is very small.",
}


def describe_removal(record: dict[str, Any]) -> str:
    """Summarize a `RemovalResult.as_json()` record."""
    faces = record["faces"]
    if not faces and "frame_count" in record:
        return "No face was found in this clip."
    if record["status"] in UNCHANGED_MESSAGES:
        return UNCHANGED_MESSAGES[record["status"]]
    subject = "Glare" if _count_faces(faces, "glare") else "Glasses"
    scope = f" from {_count_faces(faces, 'removed')} of {len(faces)} faces" * (len(faces) > 1)
    sentences = [f"{subject} removed{scope}."]
    if _count_faces(faces, "touched_up"):
        sentences = ["The painted pixels were regenerated."]
    if any(face.get("glare") == "sunglasses" for face in faces):
        sentences.append("Sunglasses were left unchanged.")
    for key, predicate in (
        ("eyes_invented", "are invented: the model could not see the real ones"),
        ("eyes_from_reference", "come from the reference photo"),
    ):
        if count := _count_faces(faces, key):
            scope = "" if len(faces) == 1 else f" on {count} of them"
            sentences.append(f"The eyes{scope} {predicate}.")
    return " ".join(sentences)


def describe_segmentation(record: dict[str, Any]) -> str:
    """Summarize a `SegmentationResult.as_json()` record."""
    faces = record["faces"]
    if not faces:
        return NO_FACE_MESSAGE
    subject = f"{len(faces)} faces" if len(faces) > 1 else "1 face"
    glasses_count, face_mask_count = (
        _count_faces(faces, "glasses"),
        _count_faces(faces, "face_mask"),
    )
    return f"{subject}: {glasses_count} with glasses, {face_mask_count} with a face mask."


def _count_faces(faces: list[dict[str, Any]], key: str) -> int:
    return sum(bool(face.get(key)) for face in faces)

"""The value of `chunk`, which is worked out from a chunk's item: its frames as a frame list."""

from orchestrator.model.spec.frame_lists import parse_frames
from orchestrator.placeholders.values import Collection


class _Frames(Collection):
    """`chunk.frames`. It prints as a frame list, and filters such as `join` and `length` see each frame."""

    def __init__(self, frame_list: str) -> None:
        super().__init__("chunk.frames", list(parse_frames(frame_list)))
        self._frame_list = frame_list

    def __str__(self) -> str:
        return self._frame_list


def chunk_value(frame_list: str) -> Collection:
    frames = parse_frames(frame_list)
    return Collection("chunk", {"first": frames.first, "last": frames.last, "frames": _Frames(frame_list)})

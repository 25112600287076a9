"""The indices of access points and path labels."""

from collections.abc import Sequence

from mmloc_ros.core.errors import InputError
from mmloc_ros.mmwave.sensor.detections import MAX_ACCESS_POINTS, NO_LABEL

_MAX_LABELS = 4096


class IdentifierRegistry:
    """Assigns indices to access points and path labels in order of first appearance."""

    def __init__(
        self, access_point_names: Sequence[str] = (), label_names: Sequence[str] = ()
    ) -> None:
        self._access_point_indices = {name: index for index, name in enumerate(access_point_names)}
        self._label_indices = {name: index for index, name in enumerate(label_names)}

    @property
    def access_point_names(self) -> tuple[str, ...]:
        return tuple(self._access_point_indices)

    @property
    def label_names(self) -> tuple[str, ...]:
        """Each label's text. A label identifies a path only together with its access point."""
        return tuple(self._label_indices)

    def adopt_numbering(
        self, access_point_names: Sequence[str], label_names: Sequence[str]
    ) -> bool:
        """Extend the numbering to the given one, and return True; False if the two conflict."""
        pairs = [
            *zip(self._access_point_indices, access_point_names, strict=False),
            *zip(self._label_indices, label_names, strict=False),
        ]
        if any(own_name != other_name for own_name, other_name in pairs):
            return False
        self.register_names(access_point_names, label_names)
        return True

    def register_access_point(self, name: str) -> int:
        if (
            name not in self._access_point_indices
            and len(self._access_point_indices) >= MAX_ACCESS_POINTS
        ):
            raise InputError(f"access point '{name}' exceeds the limit of {MAX_ACCESS_POINTS}")
        return self._access_point_indices.setdefault(name, len(self._access_point_indices))

    def register_label(self, name: str) -> int:
        if name and len(self._label_indices) < _MAX_LABELS:
            return self._label_indices.setdefault(name, len(self._label_indices))
        return self._label_indices.get(name, NO_LABEL)

    def register_names(self, access_point_names: Sequence[str], label_names: Sequence[str]) -> None:
        for name in dict.fromkeys(access_point_names):
            self.register_access_point(name)
        for name in dict.fromkeys(label_names):
            self.register_label(name)

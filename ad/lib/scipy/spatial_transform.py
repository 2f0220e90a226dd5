"""`scipy.spatial.transform.Rotation`, as unit quaternions whose scalar part comes last."""

from __future__ import annotations

import re
from typing import Any

import numpy as np

from ad.errors import TraceError
from ad.trace.registry import implements, intrinsic, never_fold


class Rotation:
    def __init__(self, quat: Any) -> None:
        self._quat = quat

    @property
    def single(self) -> bool:
        return self._quat.ndim == 1

    def __len__(self) -> int:
        if self.single:
            raise TypeError("Single rotation has no len().")
        return len(self._quat)

    def as_quat(self, canonical: bool = False, *, scalar_first: bool = False) -> Any:
        quat = self._quat.copy()
        if canonical:  # The first of `w, x, y, z` that is not zero is positive.
            order = np.sum(np.sign(quat) * np.array([4, 2, 1, 8]), -1, keepdims=True)
            quat = np.where(order < 0, -quat, quat)
        return np.roll(quat, 1, -1) if scalar_first else quat

    def as_matrix(self) -> Any:
        x, y, z, w = np.unstack(self._quat, axis=-1)
        entries = [
            0.5 - y * y - z * z, x * y - z * w, x * z + y * w,
            x * y + z * w, 0.5 - x * x - z * z, y * z - x * w,
            x * z - y * w, y * z + x * w, 0.5 - x * x - y * y,
        ]  # fmt: skip
        return 2 * np.stack(entries, -1).reshape((*np.shape(x), 3, 3))

    def apply(self, vectors: Any, inverse: bool = False) -> Any:
        if np.shape(vectors)[-1:] != (3,):
            raise ValueError("Expected input of shape (..., 3)")
        matrix = (self.inv() if inverse else self).as_matrix()
        return np.sum(matrix * np.asarray(vectors)[..., None, :], -1)

    def inv(self) -> Rotation:
        return Rotation(self._quat * np.array([-1, -1, -1, 1]))

    def __mul__(self, other: Rotation) -> Rotation:
        p, q = self._quat, other._quat
        u, s, v, t = p[..., :3], p[..., 3:], q[..., :3], q[..., 3:]
        scalar = s * t - np.sum(u * v, -1, keepdims=True)
        return Rotation(np.concatenate([s * v + t * u + np.cross(u, v), scalar], -1))

    def __getitem__(self, index: Any) -> Rotation:
        if self.single:
            raise TypeError("Single rotation is not subscriptable.")
        return Rotation(self._quat[index])

    def __getattr__(self, name: str) -> Any:
        raise _unsupported(name)


@intrinsic
def _unsupported(name: str) -> TraceError:
    return TraceError(f"`.{name}` of a rotation is not supported.", "Use `.as_matrix()`.")


@implements("scipy.spatial.transform:Rotation.from_quat")
@never_fold
def from_quat(quat: Any, *, scalar_first: bool = False) -> Rotation:
    quat = np.asarray(np.roll(quat, -1, -1) if scalar_first else quat, float)
    size = np.linalg.norm(quat, axis=-1, keepdims=True)
    if quat.shape[-1] != 4 or not np.all(size > 0):
        raise ValueError("`quat` must have shape (..., 4), and no quaternion may be zero")
    return Rotation(quat / size)


@implements("scipy.spatial.transform:Rotation.from_rotvec")
@never_fold
def from_rotvec(rotvec: Any, degrees: bool = False) -> Rotation:
    rotvec = np.asarray(rotvec, float) * (np.pi / 180 if degrees else 1)
    if rotvec.shape[-1:] != (3,):
        raise ValueError("Expected `rotvec` to have shape (..., 3)")
    square = np.sum(rotvec * rotvec, -1, keepdims=True) / 4
    is_small = square < 1e-8  # The series is smooth at 0, where the angle is not.
    half = np.sqrt(np.where(is_small, 1, square))
    scale = np.where(is_small, 1 - square / 6, np.sin(half) / half)
    scalar = np.where(is_small, 1 - square / 2, np.cos(half))
    return Rotation(np.concatenate([rotvec * scale / 2, scalar], -1))


@implements("scipy.spatial.transform:Rotation.from_euler")
@never_fold
def from_euler(seq: str, angles: Any, degrees: bool = False) -> Rotation:
    angles, axes = np.atleast_1d(angles), np.eye(3)
    if not re.fullmatch("[xyz]{1,3}|[XYZ]{1,3}", seq) or re.search(r"(.)\1", seq):
        raise ValueError("`seq` must be up to three axes of one case, with none twice in a row")
    if angles.shape[-1] != len(seq):
        raise ValueError("the last axis of `angles` must have an angle for each letter")
    whole = Rotation(np.array([0.0, 0, 0, 1]))
    for k, letter in enumerate(seq):
        turn = from_rotvec(angles[..., k, None] * axes["xyz".index(letter.lower())], degrees)
        whole = whole * turn if seq.isupper() else turn * whole
    return whole

"""What the decoder keeps between the steps of a search. The caller owns it, never the model."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Protocol, Self, TypeAlias

Array: TypeAlias = Any  # A numpy array or a torch tensor, handled through the array API.

# (tokens, positions, visible, memory, past) to (log-probabilities, past with these tokens added).
Decode = Callable[[Array, Array, Array, list[Array], list[Array]], tuple[Array, list[Array]]]


class State(Protocol):
    """What beam search needs of the state that it hands from step to step."""

    @property
    def xp(self) -> Any: ...

    @property
    def device(self) -> Any: ...

    @property
    def images(self) -> int: ...

    def follow(self, parents: Array) -> Self:
        """Make each beam continue the one that `parents` (images, beams) names."""

    def keep(self, images: Array) -> Self:
        """Drop the images that are false in `images`."""

    def hide_newest(self, beams: Array) -> Self:
        """Make the beams that are true in `beams` (images, beams) forget their last token."""


@dataclass(frozen=True, slots=True)
class DecoderState:
    """The beams of an image share one cache that only grows, and `visible` marks each beam's ancestors in it.

    So reordering the beams moves a small mask, and no keys or values.
    """

    xp: Any  # The array namespace.
    memory: list[Array]  # The image's keys and values, each (images, heads, stream tokens, head width).
    past: list[Array]  # The decoded tokens' keys and values, each (images, heads, cached tokens, head width).
    visible: Array  # bool (images, beams, cached tokens)
    position: int = 0

    @classmethod
    def begin(cls, xp: Any, memory: list[Array], layers: int) -> Self:
        visible = xp.zeros((memory[0].shape[0], 1, 0), dtype=xp.bool, device=memory[0].device)
        return cls(xp, memory, [memory[0][:, :, :0]] * 2 * layers, visible)

    @property
    def images(self) -> int:
        return int(self.visible.shape[0])

    @property
    def device(self) -> Any:
        return self.visible.device

    def follow(self, parents: Array) -> Self:
        return replace(self, visible=self.visible[self.xp.arange(self.images, device=self.device)[:, None], parents])

    def keep(self, images: Array) -> Self:
        (rows,) = self.xp.nonzero(images)  # Once, since indexing with a mask waits for a GPU each time.
        memory, past = ([array[rows] for array in arrays] for arrays in (self.memory, self.past))
        return replace(self, memory=memory, past=past, visible=self.visible[rows])

    def hide_newest(self, beams: Array) -> Self:
        older, newest = self.visible[:, :, : -beams.shape[1]], self.visible[:, :, -beams.shape[1] :]
        return replace(self, visible=self.xp.concat([older, newest & ~beams[:, :, None]], axis=2))


def cached_step(decode: Decode, tokens: Array, state: DecoderState) -> tuple[Array, DecoderState]:
    """With `decode` bound, the step that beam search drives."""
    xp, (images, beams) = state.xp, tokens.shape
    itself = xp.broadcast_to(xp.eye(beams, dtype=xp.bool, device=state.device), (images, beams, beams))
    visible = xp.concat([state.visible, itself], axis=2)
    log_probs, past = decode(tokens, xp.full_like(tokens, state.position), visible, state.memory, state.past)
    return log_probs, replace(state, past=past, visible=visible, position=state.position + 1)

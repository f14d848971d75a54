"""Lets captions stand in for an image that is not there."""

import torch
from torch import Tensor, nn

_RIDGES = (0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 30.0, 100.0)


class Bridge(nn.Module):
    """A linear-Gaussian model of an image's CLIP embedding, given the mean embedding of its captions.

    CLIP keeps images and text in separate cones, and an image shows much that its captions leave out. Samples from
    this model have the mean and covariance of real image embeddings, so what the decoder learns on them carries over.
    """

    weight: Tensor
    bias: Tensor
    spread: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.register_buffer("weight", torch.zeros(channels, channels))
        self.register_buffer("bias", torch.zeros(channels))
        self.register_buffer("spread", torch.zeros(channels, channels))

    @property
    def fitted(self) -> bool:
        return bool(self.weight.any())

    def fit(self, texts: Tensor, images: Tensor) -> None:
        """Ridge regression on pairs (pairs, channels), with the ridge that has the least leave-one-out error."""
        text_centre, image_centre = texts.mean(dim=0), images.mean(dim=0)
        # The regression corrects the plain swap of one centre for the other, which is all that few pairs can support.
        texts, targets = texts - text_centre, (images - image_centre) - (texts - text_centre)
        left, singular, right = torch.linalg.svd(texts, full_matrices=False)
        projected = left.T @ targets

        def left_out_errors(ridge: float) -> Tensor:
            kept = singular**2 / (singular**2 + ridge)
            leverage = left**2 @ kept + 1 / len(texts)
            return (targets - left * kept @ projected) / (1 - leverage).clamp(min=1e-3)[:, None]

        ridge = min(_RIDGES, key=lambda ridge: float(left_out_errors(ridge).square().mean()))
        weight = torch.eye(len(text_centre)) + right.T * (singular / (singular**2 + ridge)) @ projected
        self.weight.copy_(weight)
        self.bias.copy_(image_centre - text_centre @ weight)

        errors = left_out_errors(ridge)
        # Fewer pairs than channels leave directions without noise; the rest is shared evenly among all of them.
        evenly = errors.square().mean() * torch.eye(len(text_centre)) * len(text_centre)
        variances, directions = torch.linalg.eigh((errors.T @ errors + evenly) / (len(texts) + len(text_centre)))
        self.spread.copy_((directions * variances.clamp(min=0).sqrt()).T)

    def forward(self, texts: Tensor, noise: float) -> Tensor:
        """Draw an image embedding for each row. `noise` scales the deviation: 1 is what real images show."""
        return texts @ self.weight + self.bias + noise * torch.randn_like(texts) @ self.spread

"""CLIPScore and RefCLIPScore (Hessel et al. 2021), with OpenAI's CLIP ViT-B/32."""

from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np
import open_clip
import torch
from PIL import Image
from torch.nn.functional import normalize

from cutline.console import progress
from cutline.data.images import load_shrunk
from cutline.data.results import count_with_examples
from cutline.errors import CutlineError
from cutline.folder.download import fetch
from cutline.metrics.arrays import Array, starts_of
from cutline.metrics.inputs import Captions
from cutline.metrics.statistics import Statistics, averaged, ratio
from cutline.model.devices import choose_device
from cutline.model.text_tower import TextEncoder, load_part

_ARCHITECTURE = "ViT-B-32-quickgelu"  # Plain "ViT-B-32" takes the same weights and applies the wrong activation.
_WEIGHTS = "timm/vit_base_patch32_clip_224.openai", "open_clip_model.safetensors"
_PROMPT = "A photo depicts "
_WEIGHT = 2.5
_IMAGES_PER_BATCH = 32
_CONTEXT = 77
_MOST_ASPECT = 2000  # CLIP enlarges the shorter side to 224 before it crops, which at this shape takes 400 MB.


def clip_score(captions: Captions, images: Mapping[str, Any], device: str, notes: list[str]) -> Statistics:
    if missing := [id for id in captions.ids if images.get(id) is None]:
        raise CutlineError(f"CLIPScore has no picture for {count_with_examples(missing, 'image')}: check --images")
    clip = _Clip(choose_device(device))
    scores = []
    with progress("CLIPScore", len(captions.ids)) as advance:
        for start in range(0, len(captions.ids), _IMAGES_PER_BATCH):
            block = slice(start, start + _IMAGES_PER_BATCH)
            pictures = [images[id] for id in captions.ids[block]]
            scores.append(_score_block(clip, pictures, captions.candidates[block], (captions.references or [])[block]))
            advance(len(pictures))
    if clip.cut:
        notes.append(f"CLIPScore read only the first {_CONTEXT} tokens of {clip.cut:,} captions, as CLIP requires")
    joined = {name: np.concatenate([block[name] for block in scores]).ravel() for name in scores[0]}
    return averaged(joined, f"clip:vit-b-32,float32,w={_WEIGHT},cut={_CONTEXT}")


def _score_block(
    clip: "_Clip", pictures: list[Any], candidates: Sequence[Sequence[str]], references: Sequence[Sequence[str]]
) -> dict[str, Array]:
    """(images, systems) scores by name."""
    own = clip.embed_texts(list(chain.from_iterable(candidates))).reshape(len(pictures), len(candidates[0]), -1)
    plain = _WEIGHT * np.einsum("isc,ic->is", own, clip.embed_images(pictures)).clip(0)
    if not references:
        return {"clip_score": plain}
    counts = np.array([*map(len, references)])
    cosines = np.einsum(
        "rsc,rc->rs", own.repeat(counts, axis=0), clip.embed_texts(list(chain.from_iterable(references)))
    )
    closest = np.maximum.reduceat(cosines, starts_of(counts)).clip(0)
    return {"clip_score": plain, "ref_clip_score": ratio(2 * plain * closest, plain + closest)}


class _Clip:
    """Unit-length embeddings."""

    def __init__(self, device: torch.device) -> None:
        path = fetch(*_WEIGHTS)
        with torch.device("meta"):  # Only the image tower is kept, and it needs no random start.
            self._image_tower = open_clip.CLIP(**open_clip.get_model_config(_ARCHITECTURE)).visual.eval()
        load_part(self._image_tower.to_empty(device=device), path, "visual.")
        self._text_tower = TextEncoder(_ARCHITECTURE, path, device, torch.float32)
        self._prepare = open_clip.image_transform(self._image_tower.image_size, is_train=False)
        self._device = device
        self.cut = 0  # Texts that were too long.

    @torch.inference_mode()
    def embed_images(self, sources: list[Any]) -> Array:
        pixels = torch.stack([load_shrunk(source, self._cropped) for source in sources])
        return normalize(self._image_tower(pixels.to(self._device))).cpu().numpy()

    def _cropped(self, image: Image.Image) -> torch.Tensor:
        if max(image.size) > _MOST_ASPECT * min(image.size):
            raise ValueError(f"CLIPScore takes images up to {_MOST_ASPECT:,} times as long as wide: crop it")
        return self._prepare(image)

    @torch.inference_mode()
    def embed_texts(self, texts: list[str]) -> Array:
        prompts = [_PROMPT + text for text in texts]
        self.cut += sum(len(self._text_tower.tokenize.encode(prompt)) + 2 > _CONTEXT for prompt in prompts)
        return normalize(self._text_tower(prompts)).numpy()
